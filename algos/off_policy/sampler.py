"""Batches of n-step transitions from a replay buffer."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from algos.off_policy.config import OffPolicyConfig
from algos.off_policy.replay import ReplayBuffer
from vla.data.columns import returns_to_go
from vla.policy import Tensors, moved

_TRANSITION = np.dtype(
    [
        ("row", np.int64),
        ("later", np.int64),
        ("reward", np.float32),
        ("discount", np.float32),
        ("changes", np.float32),
        ("returns", np.float32),
    ]
)


@dataclass(frozen=True)
class Transitions:
    now: Tensors
    """Rows: the agent's inputs, the scaled action ("choice"), and "guided": true for a
    demonstration or an intervention."""
    later: Tensors
    """The rows n decisions on, or their episodes' last."""
    reward: Tensor
    """The discounted sum between the two."""
    discount: Tensor
    """For the value of `later`. It is zero after a terminal state."""
    changes: Tensor
    """The discounted count of sign changes in the last action dimension, the gripper's."""
    returns: Tensor
    """The discounted sum of all the rewards that followed in the episode."""
    _: KW_ONLY
    simulated: Tensor | None = None
    """bool [B]: from a twin. It is None if none are, and then so is `next`."""
    next: Tensors | None = None
    """The rows one decision on."""

    def to(self, device: torch.device) -> "Transitions":
        sums = (x.to(device) for x in (self.reward, self.discount, self.changes, self.returns))
        batch = Transitions(moved(self.now, device), moved(self.later, device), *sums)
        if self.simulated is None or self.next is None:
            return batch
        return replace(batch, simulated=self.simulated.to(device), next=moved(self.next, device))


class ReplaySampler:
    """Three buffers index the same rows: online, demonstrations with interventions, and twin."""

    def __init__(self, replay: ReplayBuffer, config: OffPolicyConfig, memory_bytes: float) -> None:
        """Rows are kept in memory until they fill `memory_bytes`. The rest are read from disk."""
        self.replay, self._config, self._memory_bytes = replay, config, memory_bytes
        self.count = 0
        """Episodes loaded so far."""
        self.online = self.demos = self.simulated = np.empty(0, _TRANSITION)
        self._cached: NDArray[np.void] | None = None
        self._corrections = len(replay.corrected)

    def advance(self) -> None:
        """Load the next episode."""
        self.count += 1
        self._load(self.count - 1)

    def revise(self) -> None:
        """Reload the episodes that have been corrected since."""
        for number in sorted({*self.replay.corrected[self._corrections :]}):
            if number < self.count:
                self._load(number)
        self._corrections = len(self.replay.corrected)

    def draw(self) -> Transitions:
        """Uses torch's global generator. An empty buffer leaves its share to the other."""
        size = self._config.batch_size
        twin = round(size * self._config.simulated) * bool(len(self.simulated))
        size -= twin
        demos = round(size * self._config.demo_ratio) if len(self.online) else size
        demos *= bool(len(self.demos))
        shares = ((self.demos, demos), (self.online, size - demos), (self.simulated, twin))
        drawn = np.concatenate(
            [buffer[torch.randint(len(buffer), (n,)).numpy()] for buffer, n in shares if n]
        )
        sums = (torch.from_numpy(drawn[key].copy()) for key in (_TRANSITION.names or ())[2:])
        batch = Transitions(self._rows(drawn["row"]), self._rows(drawn["later"]), *sums)
        if not twin:
            return batch
        simulated = torch.arange(len(drawn)) >= size
        return replace(batch, simulated=simulated, next=self._rows(drawn["row"] + 1))

    def _load(self, number: int) -> None:
        config, replay = self._config, self.replay
        entry, first = replay.entries[number], replay.firsts[number]
        if not entry.rows:
            return
        rows = replay.episode(number)
        self._cache(rows, first)
        if entry.simulated:  # H2O's weight is of one step.
            config = replace(config, n_step=1)
        made = transitions(rows, config, ends=entry.terminated and not config.bootstrap_terminal)
        made["row"] += first
        made["later"] += first

        def replaced(buffer: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
            begin, end = np.searchsorted(buffer["row"], [first, first + entry.rows])
            return np.concatenate([buffer[:begin], new if entry.kept else new[:0], buffer[end:]])

        if entry.simulated:
            self.simulated = replaced(self.simulated, made)
            return
        if not entry.demonstration:
            self.online = replaced(self.online, made)
        is_demo = rows["guided"][:-1] | bool(entry.success and config.keep_successes)
        self.demos = replaced(self.demos, made[is_demo])

    def _cache(self, rows: NDArray[np.void], first: int) -> None:
        most, end = int(self._memory_bytes // rows.itemsize), first + len(rows)
        if self._cached is None:
            self._cached = np.empty(0, rows.dtype)
        if len(self._cached) < min(end, most):
            self._cached.resize(min(2 * end, most), refcheck=False)  # No view of it is kept.
        room = self._cached[first:end]
        room[:] = rows[: len(room)]

    def _rows(self, numbers: NDArray[np.int64]) -> Tensors:
        assert self._cached is not None
        cached = numbers < len(self._cached)
        if cached.all():
            rows = self._cached.take(numbers)
        else:
            rows = np.empty(len(numbers), self._cached.dtype)
            rows[cached] = self._cached.take(numbers[cached])
            rows[~cached] = self.replay.rows(numbers[~cached])
        return {name: torch.from_numpy(rows[name].copy()) for name in rows.dtype.names or ()}


def transitions(rows: NDArray[Any], config: OffPolicyConfig, *, ends: bool) -> NDArray[Any]:
    """One for each of an episode's `rows` but the last. `ends`: that last is terminal."""
    count = len(rows) - 1
    made, now = np.zeros(count, _TRANSITION), np.arange(count)
    sign = rows["choice"][:count, -1] > 0
    changed = np.append(np.diff(sign, prepend=sign[:1]), False)
    weight = np.ones(count)
    for ahead in range(config.n_step):  # The last row has no reward, and takes no steps.
        at = np.minimum(now + ahead, count)
        made["reward"] += weight * rows["reward"][at]
        made["changes"] += weight * changed[at]
        weight = weight * config.gamma ** rows["steps"][at]
    made["row"], made["later"] = now, np.minimum(now + config.n_step, count)
    made["discount"] = weight * ~((made["later"] == count) & ends)
    before = np.cumsum(rows["steps"][:count]) - rows["steps"][:count]
    per_step = np.zeros(before[-1] + 1, np.float32)
    per_step[before] = rows["reward"][:count]
    made["returns"] = returns_to_go(per_step, config.gamma)[before]
    return made
