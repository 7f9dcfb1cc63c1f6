"""The actor's side of a learner that runs elsewhere, and may die."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Protocol

import torch

from algos.off_policy.learner import LearnerState
from algos.retry import RestartingLearner
from vla.policy import Tensors

_ADVICE = "If memory is short, lower memory.cache_gb; if it is slow, raise algo.stall_seconds."


class LearnerHandle(Protocol):
    """An `OffPolicyLearner`, or a way to call one."""

    def learn(self, episodes: int) -> LearnerState:
        """Raises Lost if it has died, or has been closed meanwhile."""
        ...

    def close(self) -> None: ...


class AsyncLearner:
    def __init__(
        self,
        start: Callable[[LearnerState], LearnerHandle],
        first: LearnerState,
        *,
        asynchronous: bool,
    ) -> None:
        """`start` starts a learner from a state. Unless `asynchronous`, `order` does the work."""
        self.latest = self._newest = first
        """The last that was taken, which is what a checkpoint keeps."""
        self._learner = RestartingLearner(lambda: start(self._newest), _ADVICE)
        self._thread = ThreadPoolExecutor(1, "learner") if asynchronous else None
        self._pending: deque[tuple[int, Future[LearnerState]]] = deque()

    @property
    def away(self) -> bool:
        return self._learner.away

    def order(self, episodes: int) -> None:
        """Have it learn from the replay buffer up to that many episodes."""
        if episodes <= (self._pending[-1][0] if self._pending else self.latest.episodes):
            return
        if self._thread:
            result = self._thread.submit(self._learn, episodes)
        else:
            result = Future[LearnerState]()
            result.set_result(self._learn(episodes))
        self._pending.append((episodes, result))

    def take(self, episodes: int, keep_waiting: Callable[[], bool] = lambda: True) -> LearnerState:
        """The result of that many episodes. Once `keep_waiting` is false, the nearest."""
        while self._pending and self._pending[0][0] <= episodes:
            if (result := self._pending[0][1]).done():
                self.latest = result.result()
                self._pending.popleft()
            elif keep_waiting():
                wait([result], 0.05)
            else:
                break
        return self.latest

    def state_dict(self) -> Tensors:
        return self.latest.state | {"episodes": torch.tensor(self.latest.episodes)}

    def load_state_dict(self, state: Tensors) -> None:
        learner_state = {name: tensor for name, tensor in state.items() if name != "episodes"}
        self.latest = self._newest = LearnerState(int(state["episodes"]), learner_state)

    def close(self) -> None:
        self._learner.close()
        if self._thread:
            self._thread.shutdown(cancel_futures=True)

    def _learn(self, episodes: int) -> LearnerState:
        self._newest = self._learner.call(lambda learner: learner.learn(episodes))
        return self._newest
