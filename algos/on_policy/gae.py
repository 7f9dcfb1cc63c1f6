"""Generalised advantage estimation (arXiv 1506.02438) over action chunks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from algos.on_policy.advantages import AdvantageEstimator, Advantages, Trajectories
from algos.on_policy.config import OnPolicyConfig


@dataclass
class GAE(AdvantageEstimator):
    """Uses `algo.gamma` and `algo.gae_lambda`, and standardises over the whole batch."""

    needs_values = True

    def __call__(self, batch: Trajectories, config: OnPolicyConfig) -> Advantages:
        assert batch.values is not None
        values, episode, acted = batch.values, batch.episode, batch.executed.any(1)
        continues = torch.cat([episode[1:] == episode[:-1], acted.new_zeros(1)])
        rewards, discounts = chunk_returns(batch.rewards, batch.executed, config.gamma)
        raw = gae(rewards, discounts, values, acted, continues, config.gae_lambda)
        all_raw, all_values = batch.all_gather(raw[acted]), batch.all_gather(values[acted])
        unexplained = all_raw.var(correction=0) / (all_raw + all_values).var(correction=0)
        return Advantages(
            raw.masked_scatter(acted, standardize(raw[acted], all_raw)),
            value_targets=raw + values,
            metrics={"explained_variance": 1 - unexplained.item()},
        )


def chunk_returns(rewards: Tensor, executed: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """Each chunk's discounted reward, and the discount across it: [M] each, from [M, C].

    `gamma` is per action, so a chunk that was cut short is discounted by the actions it executed.
    """
    powers = gamma ** torch.arange(rewards.shape[-1], device=rewards.device)
    return (rewards * executed * powers).sum(-1), gamma ** executed.sum(-1).to(rewards.dtype)


def gae(
    rewards: Tensor, discounts: Tensor, values: Tensor, acted: Tensor, continues: Tensor, lam: float
) -> Tensor:
    """Advantages [M] for the decisions of several episodes laid end to end.

    `continues[i]` says that row i + 1 is of the same episode. A bootstrapped episode ends in a row
    that is not `acted`, which supplies the value of its final observation.
    """
    discounts = discounts * continues
    deltas = (rewards + discounts * torch.where(continues, values.roll(-1), 0) - values) * acted
    # A[i] = deltas[i] + carry[i] * A[i + 1], solved as a parallel scan in log(M) batched steps.
    advantages, carry, stride = deltas, lam * discounts * acted, 1
    while carry.any():
        advantages = advantages + torch.where(carry > 0, carry * advantages.roll(-stride), 0)
        carry, stride = carry * carry.roll(-stride), 2 * stride
    return advantages


def standardize(advantages: Tensor, among: Tensor | None = None) -> Tensor:
    """By the mean and standard deviation of `among`, which by default is `advantages`."""
    among = advantages if among is None else among
    if len(among) < 2:
        return advantages
    return (advantages - among.mean()) / (among.std() + 1e-5)
