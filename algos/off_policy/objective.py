"""The off-policy objective's contract. `sac.py`, `iql.py` and `calql.py` implement it.

Axes: B transitions, K Q-functions, A action dimensions.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from torch import Tensor

from algos.optim import Terms, loss_term

if TYPE_CHECKING:
    from algos.off_policy.config import OffPolicyConfig
    from algos.off_policy.states import States


@dataclass
class OffPolicyObjective(ABC):
    """A subclass is what `algo.objective._target_` names. Each loss term is logged by its name."""

    offline: ClassVar[bool] = False
    """Whether it is made for fixed data: it then trains on a dataset's failures too, with no
    warm-up, and `train-sim` goes on with the networks that `train-offline` saved."""
    needs_values: ClassVar[bool] = False
    """Whether there is a state value function, `States.v`, for `critic_loss` to train."""

    @abstractmethod
    def next_value(self, next_state: "States", config: "OffPolicyConfig") -> Tensor:
        """[B]: the value that the TD target bootstraps from. It is called with no gradients."""

    def critic_loss(
        self, state: "States", q: Tensor, td_target: Tensor, config: "OffPolicyConfig"
    ) -> Terms:
        """`q` [K, B] is of the recorded actions. By default, its squared error to `td_target`."""
        return {"critic": loss_term(state.weights * (q - td_target).square())}

    @abstractmethod
    def actor_loss(self, state: "States", config: "OffPolicyConfig") -> Terms:
        """Called at one update in `algo.actor_every`, after the warm-up."""
