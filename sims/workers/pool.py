"""Worker processes: starting them, asking them side by side, and replacing those that fail."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from sims.workers import wire
from vla.config import Positive, UpTo4096
from vla.errors import HoneError

_QUIET_AND_SINGLE = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")},
    "LP_NUM_THREADS": "0",
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
}
_TAIL_BYTES, _LOG_BYTES = 2000, 2**20
_LIVES = 5
"""A worker that fails this often, with no episode finished in between, will never work."""


@dataclass
class WorkersConfig:
    count: Annotated[int | None, UpTo4096] = None
    """Processes that share the envs. By default there is one for each of `cluster.threads`."""
    timeout: Annotated[float, Positive] = 120.0
    """Seconds that one env may take over one reset, action or picture before it counts as hung."""
    start_timeout: Annotated[float, Positive] = 900.0
    """Seconds that making one env may take, imports and compilation included."""
    python: str | None = None
    """The workers' interpreter, in place of the simulator's usual one."""
    variables: dict[str, str] = field(default_factory=dict)
    """Environment variables for the workers, such as MUJOCO_GL."""


@dataclass(frozen=True)
class Launch:
    """What an adapter's workers run."""

    driver: str
    """`module:Class` of a `sims.workers.driver.Driver`."""
    settings: Mapping[str, Any]
    """Its keyword arguments, as JSON can hold them."""
    python: str | Path | None = None
    """By default this process's own interpreter, with its import path."""
    variables: Mapping[str, str] = field(default_factory=dict)
    install: str = "Install it there, or set sim.workers.python to an interpreter that has it."
    """What to tell a user whose worker fails to import something."""


class _Lost(Exception):
    """A worker died or hung. The message says which, as in "was ended by SIGKILL"."""


class _Worker:
    """One process. It ends with this object, or with this process."""

    def __init__(self, launch: Launch, config: WorkersConfig, count: int) -> None:
        self._launch, self._config, stack = launch, config, ExitStack()
        self._python = os.path.expanduser(config.python or launch.python or sys.executable)
        self.close = weakref.finalize(self, stack.close)
        self._log = stack.enter_context(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115
        self._channel, theirs = socket.socketpair()
        stack.enter_context(self._channel)
        lifeline, ours = os.pipe()
        stack.callback(os.close, ours)
        arguments = [str(Path(__file__).with_name("child.py")), str(theirs.fileno()), str(lifeline)]
        folders = map(os.path.abspath, sys.path if self._python == sys.executable else ())
        try:
            self.process = subprocess.Popen(
                [self._python, *arguments, *folders],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=_environment({**launch.variables, **config.variables}),
                pass_fds=[theirs.fileno(), lifeline],
                start_new_session=True,  # Ctrl-C is for the parent to act on.
            )
        except OSError as error:
            self.close()
            raise HoneError(
                f"Cannot run {self._python} ({error.strerror}). Check sim.workers.python."
            ) from error
        finally:
            theirs.close()
            os.close(lifeline)
        stack.enter_context(self.process)
        stack.callback(self.process.kill)
        self._about: dict[str, Any] | None = None
        self.send({"driver": launch.driver, "settings": dict(launch.settings), "count": count})

    def about(self) -> dict[str, Any]:
        """Its drivers' description, once it has made them."""
        if self._about is None:
            answer = self.receive("start_timeout")
            if "error" in answer:
                raise HoneError(answer["error"])
            if "lacks" in answer:
                raise HoneError(f"{self._python}: {answer['lacks']}\n{self._launch.install}")
            if "failure" in answer:
                raise _Lost(f"raised {answer['failure']}")
            self._about = answer
        return self._about

    def send(self, message: Mapping[str, Any]) -> None:
        if os.fstat(self._log.fileno()).st_size > _LOG_BYTES:
            self._log.truncate(0)
        self._channel.settimeout(self._config.timeout)
        with suppress(OSError):  # If it has died or hung, `receive` says so.
            wire.send(self._channel, message)

    def receive(self, limit: str = "timeout") -> dict[str, Any]:
        self._channel.settimeout(seconds := getattr(self._config, limit))
        try:
            while not (answer := wire.receive(self._channel)):
                pass
        except TimeoutError:
            raise _Lost(f"gave no answer for {seconds:g} s (sim.workers.{limit})") from None
        except (EOFError, OSError):
            code = self.wait(5) or 0
            how = f"by {signal.Signals(-code).name}" if code < 0 else f"with code {code}"
            raise _Lost(f"ended {how}") from None
        return dict(answer)

    def hang_up(self) -> None:
        self._channel.close()

    def wait(self, seconds: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode

    def tail(self) -> str:
        """The end of what it has printed."""
        size = os.fstat(self._log.fileno()).st_size
        words = os.pread(self._log.fileno(), _TAIL_BYTES, max(0, size - _TAIL_BYTES))
        return words.decode(errors="replace").strip()


class Pool:
    """Env i lives in worker i modulo their number, so that the first few envs are spread out."""

    def __init__(
        self,
        launch: Launch,
        config: WorkersConfig,
        num_envs: int,
        threads: int,
        on_loss: Callable[[range], int],
    ) -> None:
        """`on_loss` is told a failed worker's envs, and returns how many episodes that ended."""
        count = min(config.count or threads, num_envs)
        self._launch, self._config, self._on_loss = launch, config, on_loss
        self._rows = [range(index, num_envs, count) for index in range(count)]
        self._failures = [0] * count
        self._workers: list[_Worker] = []
        self.replaced = 0
        try:
            self._workers.extend(_Worker(launch, config, len(rows)) for rows in self._rows)
            for worker in self._workers:
                try:
                    self.about = worker.about()
                except _Lost as lost:
                    raise _hopeless(f"could not start: its worker {lost}", worker) from None
        except BaseException:
            self.close(0)
            raise

    @property
    def pids(self) -> list[int]:
        return [worker.process.pid for worker in self._workers]

    def ask(self, method: str, arguments: Mapping[int, Sequence[Any]]) -> dict[int, Any]:
        """Call a method of `host.Slot` for some envs. Those whose worker fails get no result."""
        if not self._workers:
            raise HoneError("The simulator has been closed. Build it again.")
        count, errors = len(self._workers), []
        results: dict[int, Any] = {}
        asked: dict[int, list[int]] = {}
        for row in arguments:
            asked.setdefault(row % count, []).append(row)
        try:
            for index, rows in list(asked.items()):
                try:
                    self._workers[index].about()
                except _Lost as lost:
                    self._replace(index, f"{lost} as it started")
                    del asked[index]
                else:
                    calls = [(row // count, arguments[row]) for row in rows]
                    self._workers[index].send({"method": method, "calls": calls})
            for index, rows in asked.items():
                try:
                    answer = self._workers[index].receive()
                except _Lost as lost:
                    self._replace(index, f"{lost} in {method}")
                else:
                    errors += [answer["error"]] if "error" in answer else []
                    results.update(zip(rows, answer.get("results", ()), strict=False))
        except BaseException:
            self.close(0)  # A late answer must never pass for that of the next request.
            raise
        if errors:
            raise HoneError(errors[0])
        return results

    def progressed(self, row: int) -> None:
        """Note that this env's worker has finished something of use."""
        self._failures[row % len(self._failures)] = 0

    def close(self, patience: float = 2.0) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.hang_up()
        for worker in workers:
            worker.wait(patience)
            worker.close()

    def _replace(self, index: int, what: str) -> None:
        worker = self._workers[index]
        self._failures[index] += 1
        if self._failures[index] >= _LIVES:
            often = f"failed {_LIVES} times without finishing an episode"
            raise _hopeless(f"keeps failing: a worker {often}, and last {what}", worker)
        last = worker.tail().rpartition("\n")[2] if worker.process.returncode == 1 else ""
        worker.close()
        self._workers[index] = _Worker(self._launch, self._config, len(self._rows[index]))
        self.replaced += 1
        print(
            f"Simulator worker {index} {what}{last and f' ({last})'}, and was replaced. "
            f"Episodes dropped: {self._on_loss(self._rows[index])}.",
            file=sys.stderr,
        )


def _environment(variables: Mapping[str, str]) -> dict[str, str]:
    inherited = dict(os.environ)
    if "MUJOCO_GL" in variables:  # MuJoCo sets this to suit its backend, and refuses another's.
        inherited.pop("PYOPENGL_PLATFORM", None)
    return {**inherited, **_QUIET_AND_SINGLE, **variables}


def _hopeless(what: str, worker: _Worker) -> HoneError:
    memory = worker.process.returncode == -signal.SIGKILL
    hint = " That often means too little memory: lower sim.num_envs." if memory else ""
    tail = worker.tail()
    return HoneError(
        f"The simulator {what.rstrip('.')}.{hint}" + (tail and f"\nIts log ends:\n{tail}")
    )
