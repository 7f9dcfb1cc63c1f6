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
    """Rows: what the agent was shown, its "choice", and whether that was "guided" by another."""
    later: Tensors
    """The rows n decisions on, or their episodes' last."""
    reward: Tensor
    """The discounted sum between the two."""
    discount: Tensor
    """For the value of `later`. It is zero after a true end."""
    changes: Tensor
    """The discounted count of changes of sign in a choice's last number: a gripper's command."""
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
    """Its buffers are lists of the same rows: all of practice, a guide's, and a twin's."""

    def __init__(self, replay: ReplayBuffer, config: OffPolicyConfig, memory_bytes: float) -> None:
        """Rows are kept in memory until they fill `memory_bytes`. The rest are read from disk."""
        self.replay, self._config, self._memory_bytes = replay, config, memory_bytes
        self.count = 0
        """Of the episodes that have been taken in."""
        self.online = self.demos = self.simulated = np.empty(0, _TRANSITION)
        self._held: NDArray[np.void] | None = None
        self._corrections = len(replay.corrected)

    def advance(self) -> None:
        """Take in the next episode."""
        self.count += 1
        self._take_in(self.count - 1)

    def revise(self) -> None:
        """Take in again the episodes that have been corrected since."""
        for number in sorted({*self.replay.corrected[self._corrections :]}):
            if number < self.count:
                self._take_in(number)
        self._corrections = len(self.replay.corrected)

    def draw(self) -> Transitions:
        """By torch's global random numbers. An empty buffer leaves its share to the other."""
        size = self._config.batch_size
        seeded = round(size * self._config.simulated) * bool(len(self.simulated))
        size -= seeded
        guided = round(size * self._config.demo_ratio) if len(self.online) else size
        guided *= bool(len(self.demos))
        shares = ((self.demos, guided), (self.online, size - guided), (self.simulated, seeded))
        drawn = np.concatenate(
            [own[torch.randint(len(own), (n,)).numpy()] for own, n in shares if n]
        )
        sums = (torch.from_numpy(drawn[key].copy()) for key in (_TRANSITION.names or ())[2:])
        batch = Transitions(self._rows(drawn["row"]), self._rows(drawn["later"]), *sums)
        if not seeded:
            return batch
        simulated = torch.arange(len(drawn)) >= size
        return replace(batch, simulated=simulated, next=self._rows(drawn["row"] + 1))

    def _take_in(self, number: int) -> None:
        config, replay = self._config, self.replay
        entry, first = replay.entries[number], replay.firsts[number]
        if not entry.rows:
            return
        rows = replay.episode(number)
        self._hold(rows, first)
        if entry.simulated:  # H2O's weight is of one step.
            config = replace(config, n_step=1)
        made = transitions(rows, config, ends=entry.terminated and not config.bootstrap_terminal)
        made["row"] += first
        made["later"] += first

        def placed(buffer: NDArray[Any], own: NDArray[Any]) -> NDArray[Any]:
            begin, end = np.searchsorted(buffer["row"], [first, first + entry.rows])
            return np.concatenate([buffer[:begin], own if entry.kept else own[:0], buffer[end:]])

        if entry.simulated:
            self.simulated = placed(self.simulated, made)
            return
        if not entry.demonstration:
            self.online = placed(self.online, made)
        guided = rows["guided"][:-1] | bool(entry.success and config.keep_successes)
        self.demos = placed(self.demos, made[guided])

    def _hold(self, rows: NDArray[np.void], first: int) -> None:
        most, end = int(self._memory_bytes // rows.itemsize), first + len(rows)
        if self._held is None:
            self._held = np.empty(0, rows.dtype)
        if len(self._held) < min(end, most):
            self._held.resize(min(2 * end, most), refcheck=False)  # No view of it is kept.
        room = self._held[first:end]
        room[:] = rows[: len(room)]

    def _rows(self, numbers: NDArray[np.int64]) -> Tensors:
        assert self._held is not None
        held = numbers < len(self._held)
        if held.all():
            rows = self._held.take(numbers)
        else:
            rows = np.empty(len(numbers), self._held.dtype)
            rows[held], rows[~held] = (
                self._held.take(numbers[held]),
                self.replay.rows(numbers[~held]),
            )
        return {name: torch.from_numpy(rows[name].copy()) for name in rows.dtype.names or ()}


def transitions(rows: NDArray[Any], config: OffPolicyConfig, *, ends: bool) -> NDArray[Any]:
    """One for each of an episode's `rows` but the last. `ends` says that nothing follows that."""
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
    spread = np.zeros(before[-1] + 1, np.float32)
    spread[before] = rows["reward"][:count]
    made["returns"] = returns_to_go(spread, config.gamma)[before]
    return made
