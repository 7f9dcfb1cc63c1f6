"""The clipped policy-gradient loss, with or without a value function, as one module."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from algos.feature_cache import Features
from algos.on_policy import losses
from algos.on_policy.config import OnPolicyConfig, ValueFunctionConfig
from algos.optim import Terms, loss_term
from vla.layers import mlp
from vla.policy import Policy, Tensors, take


@dataclass(frozen=True)
class Minibatch:
    """M decisions."""

    features: Features
    trace: Tensors
    fixed: Tensors
    """What was worked out before the first gradient step.

    ran [M, C], weights, log_prob [M, C, A] and advantages [M]. With a value function, also
    critic_input, values and targets. With a KL penalty, also reference [M, C, A] and pulled [M].
    If older weights played, also importance, with the shape of `losses.pool`.
    """

    def __len__(self) -> int:
        return len(self.fixed["ran"])

    def __getitem__(self, rows: Tensor) -> "Minibatch":
        return Minibatch(self.features[rows], take(self.trace, rows), take(self.fixed, rows))


class ValueFunction(nn.Module):
    """V(s). It reads the policy's features, and sends no gradient back into them."""

    def __init__(self, config: ValueFunctionConfig, width: int, privileged_size: int) -> None:
        super().__init__()
        self._privileged = config.privileged
        self.net = mlp(width + privileged_size * config.privileged, config.hidden, 1, last_gain=0.1)

    def inputs(self, features: Tensor, privileged: Tensor) -> Tensor:
        features = features.detach()
        return torch.cat([features, privileged.to(features)], -1) if self._privileged else features

    def forward(self, inputs: Tensor) -> Tensor:
        values: Tensor = self.net(inputs)
        return values[:, 0]


class PolicyGradient(nn.Module):
    def __init__(
        self, policy: Policy, critic: ValueFunction | None, config: OnPolicyConfig
    ) -> None:
        super().__init__()
        self.policy, self.critic, self.config = policy, critic, config

    def forward(self, batch: Minibatch, *, with_policy: bool = True) -> Terms:
        terms = self._policy_terms(batch) if with_policy else {}
        if self.critic is not None:
            fixed, clip = batch.fixed, self.config.critic.clip
            values = self.critic(fixed["critic_input"])
            terms["value_loss"] = loss_term(
                losses.value_loss(values, fixed["values"], fixed["targets"], clip)
            )
        return terms

    def counts(self, batch: Minibatch) -> Tensors:
        """Those of the Terms that `forward` would give a weight."""
        fixed, ran = batch.fixed, batch.fixed["ran"].float()
        units = losses.pool(fixed["log_prob"], fixed["ran"], self.config.ratio)
        return {
            "policy_loss": fixed["weights"].expand_as(units).sum(),
            "entropy": ran.sum(),
            "reference_kl": ran.sum(),
            "value_loss": ran.new_tensor(len(batch)),
        }

    def _policy_terms(self, batch: Minibatch) -> Terms:
        config, fixed = self.config, batch.fixed
        ran, weights = fixed["ran"], fixed["weights"]
        score = self.policy.score(batch.features.read(self.policy), batch.trace)
        change = score.log_prob - fixed["log_prob"]
        log_ratio = losses.pool(change, ran, config.ratio)
        surrogate = losses.clipped_surrogate(
            log_ratio,
            fixed["advantages"][:, None, None],
            config.clip_low,
            config.clip_high,
            config.dual_clip,
        )
        if "importance" in fixed:
            surrogate = surrogate * fixed["importance"]
        ratio = log_ratio.detach().exp()
        clipped = (ratio < 1 - config.clip_low) | (ratio > 1 + config.clip_high)
        actions = ran.float()
        terms = {
            "policy_loss": loss_term(surrogate, weights),
            "entropy": loss_term(score.entropy.sum(-1), actions, weight=-config.entropy),
            "kl": loss_term(losses.kl_estimate(change.detach()).sum(-1), actions, weight=0),
            "clipped": loss_term(clipped.float(), weights, weight=0),
        }
        if config.kl.penalty:
            drift = losses.kl_estimate(fixed["reference"] - score.log_prob).sum(-1)
            terms["reference_kl"] = loss_term(
                drift * fixed["pulled"][:, None], actions, weight=config.kl.penalty
            )
        return terms
