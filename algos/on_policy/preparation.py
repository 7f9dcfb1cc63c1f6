"""From a rollout to what an update holds fixed: old log-probabilities, values and advantages."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from algos.feature_cache import Features
from algos.on_policy import losses
from algos.on_policy.advantages import Advantages, Trajectories
from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.gae import GAE
from algos.on_policy.grpo import GRPO
from algos.on_policy.objective import Minibatch, ValueFunction
from algos.on_policy.reference import ReferencePolicy, ScoresActions
from algos.optim import require_shape
from algos.rollout.batch import Rollout
from algos.strategy import Strategy
from vla.errors import HoneError
from vla.policy import Policy, Tensors, take

Prepared = tuple[Minibatch, dict[str, float]]
"""Every decision that was acted on, and metrics."""
_ESTIMATORS = {"gae": GAE(), "group": GRPO()}


@dataclass(frozen=True)
class RolloutScorer:
    policy: Policy
    critic: ValueFunction | None
    reference: ScoresActions | None
    config: OnPolicyConfig
    strategy: Strategy
    micro_batch: int | None

    @torch.no_grad()
    def scored(self, rollout: Rollout, *, stale: bool, spare: bool) -> Callable[[], Prepared]:
        """Runs the policy. The result estimates advantages by the value function as it is then."""
        assert rollout.decisions is not None, "the collector must keep its decisions"
        assert rollout.decisions.features is not None
        config, device = self.config, self.policy.device
        episode, columns = rollout.decisions.episode, rollout.decisions.columns
        encoded, trace = rollout.decisions.features, columns["trace"]
        time = rollout.decisions.step[:, None] + torch.arange(self.policy.chunk).to(episode)
        executed = (time < rollout.outcome["length"][episode, None]).to(device)
        rewards = rollout.outcome["rewards"][episode[:, None], time].to(device)
        episode, acted = episode.to(device), executed.any(1)

        def all_gather(rows: Tensor) -> Tensor:
            return self.strategy.join(rows[:0] if spare else rows)

        seen, metrics = columns["seen"], {"cached": encoded.cached}
        if is_one_pass(rollout, stale=stale):
            log_prob, features = seen["log_prob"], seen["features"]
        else:
            log_prob, features = self._log_probs(self.policy, encoded, trace)
            metrics |= log_prob_gaps(all_gather((log_prob - seen["log_prob"])[executed]))
        units = losses.unit_weights(executed, episode, config.ratio, by_length=config.length_norm)
        fixed = {"executed": executed, "log_prob": log_prob, "weights": units}
        if stale:
            # Decoupled PPO: clip around the current policy, and weight by current / behaviour.
            log_ratio = losses.pool(log_prob - seen["log_prob"], executed, config.ratio)
            weights = losses.importance(log_ratio, config.max_importance)
            used = all_gather(weights[(units > 0).expand_as(weights)])
            fixed["importance"] = weights
            metrics["effective_share"] = (used.mean().square() / used.square().mean()).item()
        if (reference := self.reference) is not None:
            swaps = isinstance(reference, ReferencePolicy)  # Once, while its weights are in shards.
            with reference.swapped_in() if swaps else nullcontext(reference) as scorer:  # type: ignore[attr-defined]
                fixed["reference"] = self._log_probs(scorer, encoded, trace)[0]
            succeeded = rollout.outcome["success"].to(device)[episode]
            fixed["penalised"] = ~(succeeded & config.kl.only_failures)

        if self.critic is not None:
            fixed["critic_input"] = self.critic.inputs(features, seen["privileged"])
        returns, groups = rollout.returns.to(device), rollout.groups.to(device)
        episodes = Trajectories(returns, groups, episode, rewards, executed, None, all_gather)
        whole, rows = Minibatch(encoded, trace, fixed), acted.cpu().nonzero()[:, 0]

        @torch.no_grad()
        def estimated() -> Prepared:
            own, values = dict(fixed), None
            if self.critic is not None:
                values = self.strategy.run(partial(self.critic, fixed["critic_input"]))
                own["values"], metrics["value"] = values, all_gather(values[acted]).mean().item()
            result = self._estimate(replace(episodes, values=values))
            own["advantages"] = result.advantages
            if result.value_targets is not None:
                own["targets"] = result.value_targets
            return replace(whole, fixed=own)[rows], metrics | result.metrics

        return estimated

    def _estimate(self, batch: Trajectories) -> Advantages:
        estimator = self.config.advantage_estimator or _ESTIMATORS[self.config.advantage]
        result, name = estimator(batch, self.config), type(estimator).__name__
        if not isinstance(result, Advantages):
            raise HoneError(f"{name} must return Advantages(...), not a {type(result).__name__}.")
        shape = batch.episode.shape
        require_shape(result.advantages, shape, f"{name}'s advantages, one for each decision,")
        if estimator.needs_values:
            require_shape(result.value_targets, shape, f"{name}'s value_targets")
        return result

    def split(self, sizes: list[int]) -> list[Tensor]:
        size = math.ceil(max(sizes) / self.config.minibatches)
        return self.strategy.own(
            torch.arange(sum(sizes)), sizes, min(size, self.micro_batch or size)
        )

    def _log_probs(
        self, scorer: ScoresActions, encoded: Features, trace: Tensors
    ) -> tuple[Tensor, Tensor]:
        log_probs, features = [], []
        for rows in self.split(self.strategy.sizes(len(encoded))):
            some = rows if len(rows) else rows.new_zeros(1)
            work = partial(scorer.score, encoded[some].read(self.policy), take(trace, some))
            score = self.strategy.run(work)
            log_probs.append(score.log_prob[: len(rows)])
            features.append(score.features[: len(rows)])
        return torch.cat(log_probs), torch.cat(features)


def is_one_pass(rollout: Rollout, *, stale: bool) -> bool:
    """Whether the rollout holds all that scoring it with the learner's weights would give."""
    assert rollout.decisions is not None
    return "features" in rollout.decisions.columns["seen"] and not stale


def log_prob_gaps(drift: Tensor) -> dict[str, float]:
    """From the learner's log-probabilities less the collector's."""
    mean, most = torch.stack([drift.abs().mean(), drift.abs().max()]).tolist()
    return {"log_prob_gap": mean, "log_prob_gap_max": most}
