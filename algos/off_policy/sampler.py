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
        ("successful", np.bool_),
    ]
)
_BUFFERS = ("online", "demos", "simulated")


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
    """bool [B]: from a twin. It is None if none are."""
    next: Tensors | None = None
    """The rows one decision on, if a dynamics model or H2O needs them."""
    successful: Tensor | None = None
    """bool [B]: of an episode that succeeded."""
    online: bool = False
    """Whether the replay buffer has any of the run's own episodes."""

    def to(self, device: torch.device) -> "Transitions":
        def there(value: Any) -> Any:
            if isinstance(value, dict):
                return moved(value, device)
            return value.to(device) if isinstance(value, Tensor) else value

        return Transitions(**{name: there(value) for name, value in vars(self).items()})


class ReplaySampler:
    """Three buffers index the same rows: online, demonstrations with interventions, and twin."""

    def __init__(self, replay: ReplayBuffer, config: OffPolicyConfig, memory_bytes: float) -> None:
        """Rows are kept in memory until they fill `memory_bytes`. The rest are read from disk."""
        self.replay, self._config, self._memory_bytes = replay, config, memory_bytes
        self.count = 0
        """Episodes loaded so far."""
        self.online = self.demos = self.simulated = np.empty(0, _TRANSITION)
        self.shaping: NDArray[np.float32] | None = None
        """For each row, the discounted sum of the shaping rewards from there on. They are added to
        the stored rewards of what is drawn."""
        self._cached: NDArray[np.void] | None = None
        self._corrections = len(replay.corrected)

    def advance(self, count: int = 1) -> None:
        """Load the next episodes."""
        loaded = [self._load(number) for number in range(self.count, self.count + count)]
        self.count += count
        for name, *new in zip(_BUFFERS, *loaded, strict=True):
            setattr(self, name, np.concatenate([getattr(self, name), *new]))

    def revise(self) -> None:
        """Reload the episodes that have been corrected since."""
        for number in sorted({*self.replay.corrected[self._corrections :]}):
            if number < self.count:
                for name, new in zip(_BUFFERS, self._load(number), strict=True):
                    old = getattr(self, name)
                    begin, end = np.searchsorted(
                        old["row"], self.replay.firsts[number : number + 2]
                    )
                    setattr(self, name, np.concatenate([old[:begin], new, old[end:]]))
        self._corrections = len(self.replay.corrected)

    def draw(self, demo_ratio: float | None = None) -> Transitions:
        """Uses torch's global generator. An empty buffer leaves its share to the other."""
        config, size = self._config, self._config.batch_size
        twin = round(size * config.simulated) * bool(len(self.simulated))
        size -= twin
        ratio = config.demo_ratio if demo_ratio is None else demo_ratio
        demos = round(size * ratio) if len(self.online) else size
        demos *= bool(len(self.demos))
        shares = ((self.demos, demos), (self.online, size - demos), (self.simulated, twin))
        drawn = np.concatenate(
            [buffer[torch.randint(len(buffer), (n,)).numpy()] for buffer, n in shares if n]
        )
        if (shaping := self.shaping) is not None:
            drawn["returns"] += shaping[drawn["row"]]
            drawn["reward"] += shaping[drawn["row"]] - drawn["discount"] * shaping[drawn["later"]]
        needs_next = twin or (config.critics.dynamics and config.critics.count)
        return Transitions(
            now=self.rows(drawn["row"]),
            later=self.rows(drawn["later"]),
            simulated=torch.arange(len(drawn)) >= size if twin else None,
            next=self.rows(drawn["row"] + 1) if needs_next else None,
            online=bool(len(self.online)),
            **{key: torch.from_numpy(drawn[key].copy()) for key in (_TRANSITION.names or ())[2:]},
        )

    def _load(self, number: int) -> list[NDArray[Any]]:
        """That episode's transitions for each of `_BUFFERS`."""
        config, replay, none = self._config, self.replay, np.empty(0, _TRANSITION)
        entry, first = replay.entries[number], replay.firsts[number]
        if not entry.rows:
            return [none, none, none]
        rows = replay.episode(number)
        self._cache(rows, first)
        if not entry.kept:
            return [none, none, none]
        if entry.simulated:  # H2O's weight is of one step.
            config = replace(config, n_step=1)
        made = transitions(rows, config, ends=entry.terminated and not config.bootstrap_terminal)
        made["row"] += first
        made["later"] += first
        made["successful"] = bool(entry.success)
        if entry.simulated:
            return [none, none, made]
        is_demo = rows["guided"][:-1] | bool(entry.success and config.keep_successes)
        return [none if entry.demonstration else made, made[is_demo], none]

    def _cache(self, rows: NDArray[np.void], first: int) -> None:
        most, end = int(self._memory_bytes // rows.itemsize), first + len(rows)
        if self._cached is None:
            self._cached = np.empty(0, rows.dtype)
        if len(self._cached) < min(end, most):
            self._cached.resize(min(2 * end, most), refcheck=False)  # No view of it is kept.
        room = self._cached[first:end]
        room[:] = rows[: len(room)]

    def rows(self, numbers: NDArray[np.int64]) -> Tensors:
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
