"""The parent's end of `child.py`."""

import json
import multiprocessing
import os
import subprocess
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from safetensors.torch import load, save

from vla.errors import HoneError
from vla.policy import Tensors

_SHOWN = 1500
"""The most characters of the child's own words that go into an error."""


class Child:
    """It ends with this object or this process, or at its first failure."""

    def __init__(self, python: str, name: str, settings: Mapping[str, Any]) -> None:
        self._python, self._name, stack = python, name, ExitStack()
        self.close = weakref.finalize(self, stack.close)
        self._log = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._connection, theirs = multiprocessing.Pipe()
        stack.enter_context(self._connection)
        script = Path(__file__).with_name("child.py")
        try:
            with theirs:
                self._process = subprocess.Popen(
                    [python, script, str(theirs.fileno()), json.dumps(settings)],
                    stdin=subprocess.PIPE,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for the parent to act on.
                )
        except OSError as error:
            raise HoneError(
                f"Cannot run {python} ({error.strerror}). Set policy.python to an interpreter "
                "that has LeRobot, such as ~/lerobot/.venv/bin/python."
            ) from error
        stack.enter_context(self._process)
        stack.callback(self._process.kill)
        self.pid = self._process.pid
        self.about, _ = self._receive("load", None)

    def ask(self, request: Mapping[str, Any], tensors: Tensors, timeout: float) -> Tensors:
        if not self.close.alive:
            raise HoneError(
                f"LeRobot's process for {self._name} has ended. Build the policy again."
            )
        payload = save({key: tensor.cpu().contiguous().clone() for key, tensor in tensors.items()})
        with suppress(OSError):  # If it has died, `_receive` says why.
            self._connection.send_bytes(json.dumps(request).encode())
            self._connection.send_bytes(payload)
        _, answer = self._receive("run", timeout)
        return load(answer) if answer else {}

    def _receive(self, verb: str, timeout: float | None) -> tuple[dict[str, Any], bytes]:
        try:
            header, payload = self._next(timeout)
            if header.get("lacks") in ("lerobot", "torch"):
                raise HoneError(
                    f"{self._python} has no LeRobot 0.4 or later. Install it in an environment of "
                    "its own, and set policy.python to that one's interpreter."
                )
            if "error" in header:
                raise HoneError(
                    f"LeRobot could not {verb} {self._name}:\n{header['error'][:_SHOWN].strip()}\n"
                    "Check that lerobot-eval runs it in the environment of policy.python."
                )
        except BaseException:
            self.close()  # A late answer must never pass for that of the next request.
            raise
        return header, payload

    def _next(self, timeout: float | None) -> tuple[dict[str, Any], bytes]:
        try:
            if not self._connection.poll(timeout):
                raise HoneError(
                    f"LeRobot gave no actions of {self._name} within {timeout:g} s. Raise "
                    "policy.timeout, or lower sim.num_envs."
                )
            return json.loads(self._connection.recv_bytes()), self._connection.recv_bytes()
        except (EOFError, OSError) as error:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - _SHOWN))
            words = self._log.read().decode(errors="replace").strip()
            raise HoneError(
                f"{self._python} ended with code {self._process.returncode} while it had "
                f"{self._name}. Check policy.python; -9 often means too little memory.\n{words}"
            ) from error
