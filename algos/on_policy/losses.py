"""The policy loss's contract, and the tensor functions around it. `ppo.py` implements it.

Axes: M decisions, C actions in a chunk, A tokens (or dimensions) in an action.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

if TYPE_CHECKING:
    from algos.on_policy.config import OnPolicyConfig

Granularity = Literal["token", "action", "chunk"]
MAX_LOG_RATIO = 20.0
"""Keeps exp() finite. Far smaller ratios are clipped already."""


@dataclass
class PolicyLoss(ABC):
    """A subclass is what `algo.loss._target_` names."""

    @abstractmethod
    def __call__(
        self, log_prob: Tensor, log_ratio: Tensor, advantages: Tensor, config: "OnPolicyConfig"
    ) -> Tensor:
        """The unreduced loss, shaped like `log_ratio`. The caller masks and averages it.

        `log_prob` and `log_ratio`, which is log(new / old), are [M, C, A], [M, C, 1] or [M, 1, 1],
        for `algo.ratio` of token, action or chunk. `advantages` is [M, 1, 1].
        """


def pool(per_token: Tensor, executed: Tensor, granularity: Granularity) -> Tensor:
    """Sum [M, C, A] to the unit that has a ratio: [M, C, A], [M, C, 1] or [M, 1, 1].

    Actions that were not `executed` (bool [M, C]) count as 0.
    """
    kept = torch.where(executed[..., None], per_token, 0)
    if granularity == "token":
        return kept
    return kept.sum((1, 2) if granularity == "chunk" else 2, keepdim=True)


def unit_weights(
    executed: Tensor, episode: Tensor, granularity: Granularity, *, by_length: bool
) -> Tensor:
    """The weight of each unit of `pool`: [M, C, 1] or [M, 1, 1].

    It is 1 if executed. With `by_length`, the weights of each `episode` [M] sum to 1.
    """
    weights = (executed.any(1, keepdim=True) if granularity == "chunk" else executed).float()
    if by_length:
        lengths = weights.new_zeros(int(episode.max()) + 1).index_add(0, episode, weights.sum(1))
        weights = weights / lengths[episode, None].clamp(min=1)
    return weights[..., None]


def importance(log_ratio: Tensor, cap: float) -> Tensor:
    """The truncated importance weight of an older policy's sample, from log(current / older)."""
    return log_ratio.clamp(max=MAX_LOG_RATIO).exp().clamp(max=cap)


def kl_estimate(log_ratio: Tensor) -> Tensor:
    """Schulman's unbiased, non-negative k3 for KL(p || q), from log(q / p) at samples of p."""
    log_ratio = log_ratio.clamp(max=MAX_LOG_RATIO)
    return log_ratio.expm1() - log_ratio
