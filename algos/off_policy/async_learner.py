"""The actor's side of a learner that runs elsewhere, and may die."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Protocol

import torch

from algos.cluster.config import Lost
from algos.off_policy.learner import LearnerState
from algos.tracking.progress import say
from vla.errors import HoneError
from vla.policy import Tensors

_STARTS = 5
"""Of learners in a row that give no lesson."""


class LearnerHandle(Protocol):
    """An `OffPolicyLearner`, or a way to call one."""

    def learn(self, episodes: int) -> LearnerState:
        """Raises Lost if it has died, or has been closed meanwhile."""
        ...

    def close(self) -> None: ...


class AsyncLearner:
    def __init__(
        self,
        hire: Callable[[LearnerState], LearnerHandle],
        first: LearnerState,
        *,
        asynchronous: bool,
    ) -> None:
        """`hire` starts a learner from a state. Unless `asynchronous`, `order` does the work."""
        self.latest = self._newest = first
        """The last that was taken, which is what a checkpoint keeps."""
        self.away = False
        """Whether the learner was lost, and none has answered since."""
        self._hire, self._thread = hire, ThreadPoolExecutor(1, "learner") if asynchronous else None
        self._ordered: deque[tuple[int, Future[LearnerState]]] = deque()
        self._tutor: LearnerHandle | None = None
        self._closed, self._hiring = False, threading.Lock()

    def order(self, episodes: int) -> None:
        """Have it learn from the replay buffer up to that many episodes."""
        if episodes <= (self._ordered[-1][0] if self._ordered else self.latest.episodes):
            return
        if self._thread:
            lesson = self._thread.submit(self._learn, episodes)
        else:
            lesson = Future[LearnerState]()
            lesson.set_result(self._learn(episodes))
        self._ordered.append((episodes, lesson))

    def take(self, episodes: int, patient: Callable[[], bool] = lambda: True) -> LearnerState:
        """The lesson of that many episodes. When it is no longer `patient`, the nearest so far."""
        while self._ordered and self._ordered[0][0] <= episodes:
            if (lesson := self._ordered[0][1]).done():
                self.latest = lesson.result()
                self._ordered.popleft()
            elif patient():
                wait([lesson], 0.05)
            else:
                break
        return self.latest

    def state_dict(self) -> Tensors:
        return self.latest.state | {"episodes": torch.tensor(self.latest.episodes)}

    def load_state_dict(self, state: Tensors) -> None:
        own = {name: tensor for name, tensor in state.items() if name != "episodes"}
        self.latest = self._newest = LearnerState(int(state["episodes"]), own)

    def close(self) -> None:
        with self._hiring:
            self._closed = True
            if self._tutor:
                self._tutor.close()
        if self._thread:
            self._thread.shutdown(cancel_futures=True)

    def _learn(self, episodes: int) -> LearnerState:
        for _ in range(_STARTS):
            try:
                self._newest = self._present().learn(episodes)
            except Lost as error:
                if self._closed:
                    raise
                self._lose(error)
            else:
                if self.away:
                    say("The learner is back, and catches up on the episodes that it missed.")
                self.away = False
                return self._newest
        raise HoneError(
            f"The learner died or stalled {_STARTS} times in a row. If memory is short, lower "
            "memory.cache_gb; if it is slow, raise algo.stall_seconds. The same command resumes, "
            "with every episode so far."
        )

    def _present(self) -> LearnerHandle:
        with self._hiring:
            if self._closed:
                raise Lost("closed")
            self._tutor = self._tutor or self._hire(self._newest)
            return self._tutor

    def _lose(self, error: Lost) -> None:
        say(f"The learner was lost ({error}). Acting goes on with its last weights.")
        with self._hiring:
            if self._tutor:
                self._tutor.close()
            self._tutor, self.away = None, True
