"""The whole on-policy loss as one module: policy loss, value loss, entropy and KL penalty."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from algos.feature_cache import Features
from algos.on_policy import losses
from algos.on_policy.config import OnPolicyConfig, ValueFunctionConfig
from algos.on_policy.ppo import PPOLoss, value_loss
from algos.optim import Terms, loss_term, require_shape
from vla.errors import HoneError
from vla.layers import mlp
from vla.policy import Policy, Tensors, take
from vla.transfer import send

Rescore = Callable[[Tensor], None]


@dataclass(frozen=True)
class Minibatch:
    """M decisions."""

    features: Features
    trace: Tensors
    fixed: Tensors
    """What was computed before the first gradient step.

    executed [M, C], weights, log_prob [M, C, A] and advantages [M]. With a value function, also
    critic_input, values and targets. With a KL penalty, also reference [M, C, A] and penalised [M].
    For stale rollouts, also importance, with the shape of `losses.pool`.
    """

    def __len__(self) -> int:
        return len(self.fixed["executed"])

    def __getitem__(self, rows: Tensor) -> "Minibatch":
        there = send(rows, self.fixed["executed"].device)
        return Minibatch(self.features[rows], take(self.trace, there), take(self.fixed, there))

    def rescore(self, rows: Tensor, log_prob: Tensor) -> None:
        """Take the first of `log_prob` as the old log-probabilities of `rows`."""
        self.fixed["log_prob"][send(rows, log_prob.device)] = log_prob[: len(rows)]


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

    def forward(
        self, batch: Minibatch, *, with_policy: bool = True, rescore: Rescore | None = None
    ) -> Terms:
        """`rescore` is for weights that have taken no step. It gets the log-probabilities, which
        then count as the old ones too: the ratio is exactly 1, in any precision."""
        terms = self._policy_terms(batch, rescore) if with_policy else {}
        if self.critic is not None:
            fixed, clip = batch.fixed, self.config.critic.clip
            values = self.critic(fixed["critic_input"])
            errors = value_loss(values, fixed["values"], fixed["targets"], clip)
            terms["value_loss"] = loss_term(errors)
        return terms

    def counts(self, batch: Minibatch) -> Tensors:
        """The `Term.count` of each term of the loss, without a forward pass."""
        fixed, executed = batch.fixed, batch.fixed["executed"].float()
        units = losses.pool(fixed["log_prob"], fixed["executed"], self.config.ratio)
        return {
            "policy_loss": fixed["weights"].expand_as(units).sum(),
            "entropy": executed.sum(),
            "reference_kl": executed.sum(),
            "value_loss": executed.new_full((), len(batch)),
        }

    def _policy_terms(self, batch: Minibatch, rescore: Rescore | None) -> Terms:
        config, fixed = self.config, batch.fixed
        executed, weights = fixed["executed"], fixed["weights"]
        score = self.policy.score(batch.features.read(self.policy), batch.trace)
        old = fixed["log_prob"]
        if rescore:
            rescore(old := score.log_prob.detach())
        token_log_ratio = score.log_prob - old
        log_ratio = losses.pool(token_log_ratio, executed, config.ratio)
        log_prob = losses.pool(score.log_prob, executed, config.ratio)
        loss_fn = config.loss or PPOLoss()
        loss = loss_fn(log_prob, log_ratio, fixed["advantages"][:, None, None], config)
        name = type(loss_fn).__name__
        require_shape(loss, log_ratio.shape, f"The unreduced loss of {name}")
        if log_ratio.requires_grad and not loss.requires_grad:
            raise HoneError(f"{name} has no gradient. Compute it from log_prob or log_ratio.")
        if "importance" in fixed:
            loss = loss * fixed["importance"]
        ratio = log_ratio.detach().exp()
        clipped = (ratio < 1 - config.clip_low) | (ratio > 1 + config.clip_high)
        actions, kl = executed.float(), losses.kl_estimate(token_log_ratio.detach()).sum(-1)
        terms = {
            "policy_loss": loss_term(loss, weights),
            "entropy": loss_term(score.entropy.sum(-1), actions, weight=-config.entropy),
            "kl": loss_term(kl, actions, weight=0),
            "clipped": loss_term(clipped.float(), weights, weight=0),
        }
        if config.kl.penalty:
            reference_kl = losses.kl_estimate(fixed["reference"] - score.log_prob).sum(-1)
            terms["reference_kl"] = loss_term(
                reference_kl * fixed["penalised"][:, None], actions, weight=config.kl.penalty
            )
        return terms
