"""Ctrl-C and SIGTERM, deferred until the work is at a point where it can be saved."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

_ECHO_SECONDS = 2
_deferred: list[list[int]] = []
"""What each block that is under way has received."""


class Stopped(KeyboardInterrupt):
    """A signal ended the command. What was saved is complete, and the same command resumes."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


def raise_if_stopped() -> None:
    """Raise `Stopped` now if a signal has been deferred. For work that must not run on."""
    for received in _deferred:
        if received:
            raise Stopped(received[0])


@contextmanager
def handled_by(handle: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Both signals, inside the block. Python gives them to the main thread alone."""
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def deferred(*passing: type[Exception]) -> Iterator[list[int]]:
    """Inside the block, a first signal is only added to the list that this yields.

    The block is to save and leave when it sees that; `Stopped` is raised then. A second signal
    raises it at once, but for a SIGTERM just after the first: a scheduler sends one to every
    process of a job, and our parent may then pass its own on.
    """
    received: list[int] = []
    first = 0.0

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal first
        if received:
            if number == signal.SIGTERM and time.monotonic() - first < _ECHO_SECONDS:
                return
            raise Stopped(number)
        first = time.monotonic()
        received.append(number)
        # Not through sys.stderr, whose lock the interrupted code may hold.
        with suppress(OSError):
            os.write(2, b"\nSaving after this step. Press Ctrl-C again to stop at once.\n")

    _deferred.append(received)
    try:
        with handled_by(handle):
            yield received
    except passing:
        if not received:  # Otherwise the same signal has most likely ended a worker.
            raise
    finally:
        _deferred.pop()
    if received:
        raise Stopped(received[0])
