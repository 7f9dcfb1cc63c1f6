"""GRPO (arXiv 2402.03300): advantages relative to other episodes from the same start."""

from dataclasses import dataclass

import torch
from torch import Tensor

from algos.on_policy.advantages import AdvantageEstimator, Advantages, Trajectories
from algos.on_policy.config import OnPolicyConfig


@dataclass
class GRPO(AdvantageEstimator):
    """(return - group mean) / group standard deviation. An episode alone in its group gets 0."""

    needs_groups = True

    def __call__(self, batch: Trajectories, config: OnPolicyConfig) -> Advantages:
        size = batch.group_sum(torch.ones_like(batch.returns))
        centred = batch.returns - batch.group_sum(batch.returns) / size
        variance = batch.group_sum(centred.square()) / (size - 1).clamp(min=1)
        return Advantages((centred / (variance.sqrt() + 1e-6))[batch.episode])


def informative(returns: Tensor, groups: Tensor) -> Tensor:
    """bool [N]: the returns in the episode's group differ, so its advantages are not all 0."""
    low, high = (
        returns.new_zeros(len(returns) and int(groups.max()) + 1).scatter_reduce(
            0, groups, returns, reduce, include_self=False
        )
        for reduce in ("amin", "amax")
    )
    return (high - low > 1e-6)[groups]
