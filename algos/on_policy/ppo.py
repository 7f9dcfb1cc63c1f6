"""PPO's losses (arXiv 1707.06347). GRPO uses the same policy loss. `learner.py` has the epochs."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.losses import MAX_LOG_RATIO, PolicyLoss


@dataclass
class PPOLoss(PolicyLoss):
    """The clipped surrogate, with `algo.clip_low`, `algo.clip_high` and `algo.dual_clip`."""

    def __call__(
        self, log_prob: Tensor, log_ratio: Tensor, advantages: Tensor, config: OnPolicyConfig
    ) -> Tensor:
        low, high = config.clip_low, config.clip_high
        return clipped_surrogate(log_ratio, advantages, low, high, config.dual_clip)


def clipped_surrogate(
    log_ratio: Tensor, advantages: Tensor, low: float, high: float, dual: float | None
) -> Tensor:
    """PPO's loss, with the ratio clipped to [1 - low, 1 + high].

    `high > low` is clip-higher. `dual` caps the loss of a bad action whose ratio has grown.
    """
    ratio = log_ratio.clamp(max=MAX_LOG_RATIO).exp()
    loss = torch.maximum(-advantages * ratio, -advantages * ratio.clamp(1 - low, 1 + high))
    return loss if dual is None else torch.minimum(loss, dual * advantages.abs())


def value_loss(values: Tensor, old: Tensor, targets: Tensor, clip: float | None) -> Tensor:
    """The Huber loss of `values`. With `clip`, at least that of values clipped around `old`."""
    loss = functional.huber_loss(values, targets, reduction="none", delta=10.0)
    if clip is None:
        return loss
    near = old + (values - old).clamp(-clip, clip)
    return torch.maximum(loss, functional.huber_loss(near, targets, reduction="none", delta=10.0))
