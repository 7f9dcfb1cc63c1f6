"""What is done when a worker process dies: it is replaced, a limited number of times in a row."""

import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from algos.tracking.progress import say
from vla.errors import HoneError

MAX_FAILURES = 5


class Lost(Exception):
    """A worker died or stalled, or its node did. Another can do its work again."""


class Retries:
    """Counts failures in a row, and ends the run at `MAX_FAILURES`."""

    def __init__(self, subject: str, advice: str) -> None:
        self._message = (
            f"{subject} died or stalled {MAX_FAILURES} times in a row. {advice} "
            "The same command resumes."
        )
        self._count, self._progress = 0, object()

    def failed(self, progress: object = None) -> None:
        """If `progress` differs from that of the last failure, the count starts again."""
        self._count = self._count + 1 if progress == self._progress else 1
        self._progress = progress
        if self._count >= MAX_FAILURES:
            raise HoneError(self._message)

    def reset(self) -> None:
        self._count = 0


class _Closable(Protocol):
    def close(self) -> None: ...


H = TypeVar("H", bound=_Closable)
R = TypeVar("R")


class RestartingLearner(Generic[H]):
    """A learner in another process. It is started on the first call, and again if it is lost."""

    def __init__(self, start: Callable[[], H], advice: str) -> None:
        """`start` makes a learner from the latest state. `advice` is for when none survives."""
        self.away = False
        """Whether the learner was lost, and its replacement has not answered yet."""
        self._start, self._retries = start, Retries("The learner", advice)
        self._learner: H | None = None
        self._closed, self._lock = False, threading.Lock()

    def call(self, work: Callable[[H], R]) -> R:
        while True:
            try:
                result = work(self._running())
            except Lost as error:
                if self._closed:
                    raise
                say(f"The learner was lost ({error}). Rollouts go on with its last weights.")
                self.away = True
                self._stop()
                self._retries.failed()
            else:
                if self.away:
                    say("The learner is back, and catches up on the episodes that it missed.")
                self.away = False
                self._retries.reset()
                return result

    def close(self) -> None:
        """From any thread. A call that is under way raises Lost."""
        self._closed = True
        self._stop()

    def _running(self) -> H:
        with self._lock:
            if self._closed:
                raise Lost("closed")
            self._learner = self._learner or self._start()
            return self._learner

    def _stop(self) -> None:
        with self._lock:
            if self._learner:
                self._learner.close()
            self._learner = None
