"""The parent's end of a child process: starting it, exchanging messages, and ending it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from vla.errors import HoneError
from vla.ipc import messages

_TAIL_BYTES, _LOG_BYTES = 2000, 2**20


class ChildExitedError(Exception):
    """The child has died. The message says how, as in "ended by SIGKILL"."""


class ChildProcess:
    """Runs `serve(channel)` of `module`. It ends with this object, or with this process.

    `python` may be another environment's interpreter, without Hone. Raises OSError if that cannot
    be run. With `capture`, what the child prints is kept for `tail` and not shown.
    """

    def __init__(
        self,
        module: str,
        python: str = sys.executable,
        env: Mapping[str, str] | None = None,
        *,
        capture: bool = True,
    ) -> None:
        script = Path(__file__).with_name("bootstrap.py")
        folders = map(os.path.abspath, sys.path if python == sys.executable else ())
        with ExitStack() as ours, ExitStack() as theirs:
            self._log = ours.enter_context(tempfile.TemporaryFile("a+b", buffering=0))
            self._channel, channel = socket.socketpair()
            ours.enter_context(self._channel)
            theirs.enter_context(channel)
            lifeline, held = os.pipe()
            ours.callback(os.close, held)
            theirs.callback(os.close, lifeline)
            self._process = subprocess.Popen(
                [python, script, module, str(channel.fileno()), str(lifeline), *folders],
                stdin=subprocess.DEVNULL,
                stdout=self._log if capture else None,
                stderr=self._log if capture else None,
                env=env,
                pass_fds=[channel.fileno(), lifeline],
                process_group=0,  # Ctrl-C is for the parent to act on.
            )
            ours.enter_context(self._process)
            ours.callback(self._process.kill)
            self.close = weakref.finalize(self, ours.pop_all().close)
        self.pid = self._process.pid

    def send(self, message: Mapping[str, Any], timeout: float | None = None) -> None:
        """Raises TimeoutError if the child has stopped reading. Its death is left to `receive`."""
        if os.fstat(self._log.fileno()).st_size > _LOG_BYTES:
            self._log.truncate(0)
        self._set_timeout(timeout)
        with suppress(ConnectionError):
            messages.send(self._channel, message)

    def receive(self, timeout: float | None = None) -> dict[str, Any]:
        """The next answer. An empty message is a heartbeat, which restarts `timeout`.

        Raises TimeoutError, ChildExitedError, or a HoneError with the answer's "error".
        """
        self._set_timeout(timeout)
        try:
            while not (answer := messages.receive(self._channel)):
                pass
        except (EOFError, ConnectionError):
            code = self.wait(5) or 0
            how = f"by {signal.Signals(-code).name}" if code < 0 else f"with code {code}"
            raise ChildExitedError(f"ended {how}") from None
        if "error" in answer:
            raise HoneError(answer["error"])
        return dict(answer)

    def hang_up(self) -> None:
        """Ask the child to finish, by closing its channel."""
        self._channel.close()

    def wait(self, seconds: float = 0) -> int | None:
        """Its exit code, or None if it is still running after `seconds`."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode

    def tail(self) -> str:
        """The end of what it has printed."""
        size = os.fstat(self._log.fileno()).st_size
        text = os.pread(self._log.fileno(), _TAIL_BYTES, max(0, size - _TAIL_BYTES))
        return text.decode(errors="replace").strip()

    def _set_timeout(self, seconds: float | None) -> None:
        self._channel.settimeout(None if seconds is None else min(seconds, threading.TIMEOUT_MAX))
