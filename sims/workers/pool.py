"""Simulator worker processes: starting them, calling them in parallel, replacing failed ones."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from vla.config import IF_SET, NonNegative, Positive, UpTo4096
from vla.errors import HoneError
from vla.ipc.process import ChildExitedError, ChildProcess

_QUIET_AND_SINGLE = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")},
    "LP_NUM_THREADS": "0",
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
}
_MAX_FAILURES = 5
"""A worker that fails this often, with no episode finished in between, will never work."""


@dataclass
class WorkersConfig:
    count: Annotated[int | None, UpTo4096] = None
    """Number of worker processes that share the envs. By default, `cluster.threads`."""
    timeout: Annotated[float, Positive] = 120.0
    """Seconds that one env may take over one reset, action or render before it counts as hung."""
    start_timeout: Annotated[float, Positive] = 900.0
    """Seconds that making one env may take, imports and compilation included."""
    python: str | None = None
    """The workers' Python interpreter, in place of the simulator's usual one."""
    variables: dict[str, str] = field(default_factory=dict)
    """Environment variables for the workers, such as MUJOCO_GL."""
    reset_steps: Annotated[int | None, NonNegative] = field(default=None, metadata=IF_SET)
    """Steps that the other envs take while one resets in the background: about a reset's time over
    a step's. With 0, all wait for it. By default 1, or LIBERO's `settle_steps`."""


@dataclass(frozen=True)
class Launch:
    """What an adapter's workers run."""

    driver: str
    """`module:Class` of a `sims.workers.driver.Driver`."""
    settings: Mapping[str, Any]
    """The driver's keyword arguments, as JSON can hold them."""
    python: str | Path | None = None
    """By default this process's own interpreter, with its import path."""
    variables: Mapping[str, str] = field(default_factory=dict)
    install: str = "Install it there, or set sim.workers.python to an interpreter that has it."
    """What to tell a user whose worker fails to import something."""
    reset_steps: int = 1
    """The default of `WorkersConfig.reset_steps`."""


class _WorkerLost(Exception):
    """A worker died or hung. The message says which, as in "ended by SIGKILL"."""


class _SimWorker(ChildProcess):
    def __init__(self, launch: Launch, config: WorkersConfig, count: int) -> None:
        self._launch, self._config = launch, config
        self._python = os.path.expanduser(config.python or launch.python or sys.executable)
        variables = _environment({**launch.variables, **config.variables})
        try:
            super().__init__("sims.workers.host", self._python, variables)
        except OSError as error:
            raise HoneError(
                f"Cannot run {self._python} ({error.strerror}). Check sim.workers.python."
            ) from error
        self._about: dict[str, Any] | None = None
        self.request({"driver": launch.driver, "settings": dict(launch.settings), "count": count})

    def about(self) -> dict[str, Any]:
        """Its drivers' description, once it has made them."""
        if self._about is None:
            answer = self.answer("start_timeout")
            if "lacks" in answer:
                raise HoneError(f"{self._python}: {answer['lacks']}\n{self._launch.install}")
            if "failure" in answer:
                raise _WorkerLost(f"raised {answer['failure']}")
            self._about = answer
        return self._about

    def request(self, message: Mapping[str, Any]) -> None:
        with suppress(TimeoutError):  # If it has hung, `answer` says so.
            self.send(message, self._config.timeout)

    def answer(self, limit: str = "timeout") -> dict[str, Any]:
        try:
            return self.receive(seconds := getattr(self._config, limit))
        except TimeoutError:
            raise _WorkerLost(f"gave no answer for {seconds:g} s (sim.workers.{limit})") from None
        except ChildExitedError as ended:
            raise _WorkerLost(str(ended)) from None


class SimWorkerPool:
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
        self._workers: list[_SimWorker] = []
        self._posted: dict[int, tuple[str, list[int]]] = {}
        """For each worker, the method and the envs of a request whose answer is yet to be read."""
        self._unclaimed: dict[int, Any] = {}
        self.replaced = 0
        try:
            self._workers.extend(_SimWorker(launch, config, len(rows)) for rows in self._rows)
            for worker in self._workers:
                try:
                    self.about = worker.about()
                except _WorkerLost as lost:
                    raise _fatal(f"could not start: its worker {lost}", worker) from None
        except BaseException:
            self.close(0)
            raise

    @property
    def pids(self) -> list[int]:
        return [worker.pid for worker in self._workers]

    def ask(self, method: str, arguments: Mapping[int, Sequence[Any]]) -> dict[int, Any]:
        """Call a method of `host.Slot` for some envs. Those whose worker fails get no result."""
        results: dict[int, Any] = {}
        with self._exchange():
            asked = self._send(method, arguments)
            errors = [self._receive(index, method, rows, results) for index, rows in asked.items()]
        if error := next(filter(None, errors), None):
            raise error
        return results

    def post(self, method: str, arguments: Mapping[int, Sequence[Any]]) -> None:
        """As `ask`, but it does not wait. Only the next request to the same worker does."""
        with self._exchange():
            for index, rows in self._send(method, arguments).items():
                self._posted[index] = method, rows

    def claim(self, rows: Sequence[int]) -> dict[int, Any]:
        """These envs' results of `post`, but for those that failed or have been called since."""
        with self._exchange():
            for index, (_, posted) in list(self._posted.items()):
                if not set(posted).isdisjoint(rows):
                    self._catch_up(index)
        return {row: self._unclaimed.pop(row) for row in rows if row in self._unclaimed}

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

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        if not self._workers:
            raise HoneError("The simulator has been closed. Build it again.")
        try:
            yield
        except BaseException:
            self.close(0)  # A late answer must never pass for that of the next request.
            raise

    def _send(self, method: str, arguments: Mapping[int, Sequence[Any]]) -> dict[int, list[int]]:
        """Returns the envs of each worker that has the request. Those that are free go first."""
        count = len(self._workers)
        asked: dict[int, list[int]] = {}
        for row in arguments:
            asked.setdefault(row % count, []).append(row)
        for index in sorted(asked, key=self._posted.__contains__):
            try:
                if self._catch_up(index):
                    self._workers[index].about()
                    calls = [(row // count, arguments[row]) for row in asked[index]]
                    self._workers[index].request({"method": method, "calls": calls})
                    continue
            except _WorkerLost as lost:
                self._replace(index, f"{lost} as it started")
            del asked[index]
        for row in self._unclaimed.keys() & arguments.keys():
            del self._unclaimed[row]
        return asked

    def _catch_up(self, index: int) -> bool:
        """Read the answer to what was posted to a worker. False if it was lost meanwhile."""
        worker = self._workers[index]
        if posted := self._posted.pop(index, None):
            self._receive(index, *posted, self._unclaimed)
        return self._workers[index] is worker

    def _receive(
        self, index: int, method: str, rows: list[int], results: dict[int, Any]
    ) -> HoneError | None:
        """Add a worker's answer to `results`. A refusal is returned: others must still be read."""
        try:
            results.update(zip(rows, self._workers[index].answer()["results"], strict=True))
        except _WorkerLost as lost:
            self._replace(index, f"{lost} in {method}")
        except HoneError as error:
            return error
        return None

    def _replace(self, index: int, what: str) -> None:
        worker = self._workers[index]
        for row in self._rows[index]:
            self._unclaimed.pop(row, None)
        self._failures[index] += 1
        if self._failures[index] >= _MAX_FAILURES:
            often = f"failed {_MAX_FAILURES} times without finishing an episode"
            raise _fatal(f"keeps failing: a worker {often}, and last {what}", worker)
        last = worker.tail().rpartition("\n")[2] if worker.wait() == 1 else ""
        worker.close()
        self._workers[index] = _SimWorker(self._launch, self._config, len(self._rows[index]))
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


def _fatal(what: str, worker: _SimWorker) -> HoneError:
    memory = worker.wait() == -signal.SIGKILL
    hint = " That often means too little memory: lower sim.num_envs." if memory else ""
    tail = worker.tail()
    return HoneError(
        f"The simulator {what.rstrip('.')}.{hint}" + (tail and f"\nIts log ends:\n{tail}")
    )
