"""Losses, as pure functions. None reduces: the caller weighs and sums.

Axes: M decisions, C actions in a chunk, A tokens (or dimensions) in an action.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

Granularity = Literal["token", "action", "chunk"]
_MAX_LOG_RATIO = 20.0
"""Keeps exp() finite. Far smaller ratios are clipped already."""


def pool(per_token: Tensor, ran: Tensor, granularity: Granularity) -> Tensor:
    """Sum [M, C, A] to the unit that has a ratio: [M, C, A], [M, C, 1] or [M, 1, 1].

    Actions that never `ran` (bool [M, C]) count for nothing.
    """
    kept = torch.where(ran[..., None], per_token, 0)
    if granularity == "token":
        return kept
    return kept.sum((1, 2) if granularity == "chunk" else 2, keepdim=True)


def unit_weights(
    ran: Tensor, episode: Tensor, granularity: Granularity, *, by_length: bool
) -> Tensor:
    """The weight of each unit of `pool`: [M, C, 1] or [M, 1, 1].

    It is 1 for those that ran. `by_length`, it is shared out so that each `episode` [M] has 1.
    """
    weights = (ran.any(1, keepdim=True) if granularity == "chunk" else ran).float()
    if by_length:
        lengths = weights.new_zeros(int(episode.max()) + 1).index_add(0, episode, weights.sum(1))
        weights = weights / lengths[episode, None].clamp(min=1)
    return weights[..., None]


def clipped_surrogate(
    log_ratio: Tensor, advantages: Tensor, low: float, high: float, dual: float | None
) -> Tensor:
    """PPO's loss, with the ratio clipped to [1 - low, 1 + high].

    `high > low` is clip-higher. `dual` caps the loss of a bad action whose ratio has grown.
    """
    ratio = log_ratio.clamp(max=_MAX_LOG_RATIO).exp()
    loss = torch.maximum(-advantages * ratio, -advantages * ratio.clamp(1 - low, 1 + high))
    return loss if dual is None else torch.minimum(loss, dual * advantages.abs())


def importance(log_ratio: Tensor, cap: float) -> Tensor:
    """The weight of a draw of an older policy, given log(present / older), truncated at `cap`."""
    return log_ratio.clamp(max=_MAX_LOG_RATIO).exp().clamp(max=cap)


def value_loss(values: Tensor, old: Tensor, targets: Tensor, clip: float | None) -> Tensor:
    """The Huber error of `values`; with `clip`, no less than that of values held near `old`."""
    loss = functional.huber_loss(values, targets, reduction="none", delta=10.0)
    if clip is None:
        return loss
    held = old + (values - old).clamp(-clip, clip)
    return torch.maximum(loss, functional.huber_loss(held, targets, reduction="none", delta=10.0))


def kl_estimate(log_ratio: Tensor) -> Tensor:
    """An unbiased estimate of KL(p || q) that is never negative, from log(q / p) at draws of p."""
    log_ratio = log_ratio.clamp(max=_MAX_LOG_RATIO)
    return log_ratio.expm1() - log_ratio
