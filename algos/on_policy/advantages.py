"""Advantages, as pure functions. A row is one decision: a chunk of up to C actions."""

import torch
from torch import Tensor


def chunk_returns(rewards: Tensor, ran: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """Each chunk's discounted reward, and the discount across it: [M] each, from [M, C].

    `gamma` is for one action, so a chunk that was cut short is discounted by what it took.
    """
    powers = gamma ** torch.arange(rewards.shape[-1], device=rewards.device)
    return (rewards * ran * powers).sum(-1), gamma ** ran.sum(-1).to(rewards.dtype)


def gae(
    rewards: Tensor, discounts: Tensor, values: Tensor, acted: Tensor, follows: Tensor, lam: float
) -> Tensor:
    """Generalised advantage estimates [M] for the rows of several episodes laid end to end.

    `follows[i]` says that row i + 1 is of the same episode. An episode that is to be bootstrapped
    ends in a row that is not `acted`, which only lends its value: that of the true last
    observation. `lam` is for one decision.
    """
    onward = discounts * follows
    deltas = (rewards + onward * torch.where(follows, values.roll(-1), 0) - values) * acted
    # A[i] = deltas[i] + carry[i] * A[i + 1], solved by doubling the reach: log(M) batched steps.
    advantages, carry, reach = deltas, lam * onward * acted, 1
    while carry.any():
        advantages = advantages + torch.where(carry > 0, carry * advantages.roll(-reach), 0)
        carry, reach = carry * carry.roll(-reach), 2 * reach
    return advantages


def standardize(advantages: Tensor, among: Tensor | None = None) -> Tensor:
    """By the mean and the spread of those `among`, which by default are themselves."""
    among = advantages if among is None else among
    if len(among) < 2:
        return advantages
    return (advantages - among.mean()) / (among.std() + 1e-5)


def group_advantages(returns: Tensor, groups: Tensor) -> Tensor:
    """GRPO: each of `returns` [N] against the others of its group, in sample standard deviations.

    `groups` [N] numbers the groups. An episode alone in its group gets 0.
    """
    size = _group_sums(torch.ones_like(returns), groups)
    centred = returns - _group_sums(returns, groups) / size
    variance = _group_sums(centred.square(), groups) / (size - 1).clamp(min=1)
    return centred / (variance.sqrt() + 1e-6)


def informative(returns: Tensor, groups: Tensor) -> Tensor:
    """bool [N]: the episode's group has returns that differ, so there is something to learn."""
    low, high = (
        returns.new_zeros(len(returns) and int(groups.max()) + 1).scatter_reduce(
            0, groups, returns, reduce, include_self=False
        )
        for reduce in ("amin", "amax")
    )
    return (high - low > 1e-6)[groups]


def _group_sums(values: Tensor, groups: Tensor) -> Tensor:
    """For each entry, the sum over its group."""
    return values.new_zeros(int(groups.max()) + 1).index_add(0, groups, values)[groups]
