"""The advantage estimator's contract. `gae.py` and `grpo.py` implement it.

Axes: N episodes, M decisions (one action chunk each), C actions in a chunk.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from torch import Tensor

if TYPE_CHECKING:
    from algos.on_policy.config import OnPolicyConfig


@dataclass(frozen=True)
class Trajectories:
    """One learner's episodes, in whole groups. Decisions are in order of episode, then of time."""

    returns: Tensor
    """[N]: the undiscounted sum of each episode's rewards."""
    groups: Tensor
    """[N]: an id that the episodes from one start share."""
    episode: Tensor
    """[M]: the episode of each decision, so `x[episode]` takes [N] to [M]."""
    rewards: Tensor
    """[M, C]."""
    executed: Tensor
    """bool [M, C]: false past an episode's end. A row with no action is a final observation,
    there to bootstrap from, and its advantage is ignored."""
    values: Tensor | None
    """[M]: V(s), if the estimator `needs_values`."""
    all_gather: Callable[[Tensor], Tensor]
    """Concatenates every learner's rows, for statistics of the whole batch. All must call it."""

    def group_sum(self, values: Tensor) -> Tensor:
        """[N]: for each episode, the sum of `values` [N] over its group."""
        sums = values.new_zeros(int(self.groups.max()) + 1).index_add(0, self.groups, values)
        return sums[self.groups]


@dataclass(frozen=True)
class Advantages:
    advantages: Tensor
    """[M]."""
    value_targets: Tensor | None = None
    """[M]: what the value function regresses on, if the estimator `needs_values`."""
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass
class AdvantageEstimator(ABC):
    """A subclass is what `algo.advantage_estimator._target_` names."""

    needs_values: ClassVar[bool] = False
    """Whether a value function is trained, and `Trajectories.values` is filled in."""
    needs_groups: ClassVar[bool] = False
    """Whether `algo.group_size` must be 2 or more."""

    @abstractmethod
    def __call__(self, batch: Trajectories, config: "OnPolicyConfig") -> Advantages:
        """Called once for each iteration, with no gradients."""
