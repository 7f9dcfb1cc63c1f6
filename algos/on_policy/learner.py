"""The on-policy learner: a rollout in, new weights out."""

import math
from collections import defaultdict
from statistics import fmean

import torch
from torch import Tensor

from algos import advantages, losses
from algos.features import Features
from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.objective import Batch, Critic, PolicyGradient
from algos.on_policy.reference import Scores
from algos.optim import Optimizer, Terms, seeded
from algos.rollout import Rollout
from vla.errors import HoneError
from vla.policy import Policy, Tensors, nest, take, unnest

_RATE_STEP = 1.5
"""The factor by which KL control moves the rate after an update."""


class OnPolicyLearner:
    def __init__(
        self,
        policy: Policy,
        config: OnPolicyConfig,
        *,
        privileged_size: int = 0,
        seed: int = 0,
        reference: Scores | None = None,
        micro_batch: int | None = None,
    ) -> None:
        """`reference` is the policy that `config.kl.penalty` pulls towards."""
        if config.kl.penalty and reference is None:
            raise HoneError("kl.penalty needs a reference policy.")
        self.policy, self.config, self._seed, self._reference = policy, config, seed, reference
        self._micro_batch = micro_batch
        self.critic: Critic | None = None
        groups = {"policy": list(policy.trainable().values())}
        if config.advantage == "gae":
            with seeded(seed):
                self.critic = Critic(config.critic, policy.width, privileged_size).to(policy.device)
            groups["critic"] = list(self.critic.parameters())
        self.objective = PolicyGradient(policy, self.critic, config)
        self._optimizer = Optimizer(groups, config.max_grad_norm)
        # Adam's first steps move every weight by the whole rate, so KL control starts low.
        self._rate_scale = 1.0 if config.kl.target is None else _RATE_STEP**-3

    def weights(self) -> Tensors:
        return self.policy.trainable()

    def update(self, rollout: Rollout, iteration: int) -> dict[str, float]:
        """A few epochs on `rollout`, under KL control. Returns what there is to log."""
        if not len(rollout):
            return {}
        config, kl = self.config, self.config.kl
        batch, report = self.prepare(rollout)
        decay = 1 - (1 - config.final_lr) * iteration / max(config.iterations - 1, 1)
        rates = {"policy": config.lr * decay * self._rate_scale, "critic": config.critic.lr}
        warming = self.critic is not None and iteration < config.critic.warmup
        backup = self._snapshot() if kl.undo and not warming else None
        with seeded(self._seed, iteration):
            report |= self._descend(batch, rates, with_policy=not warming)
        if warming:
            return report

        with torch.no_grad():
            parts = [self.objective(batch[rows])["kl"] for rows in self._split(len(batch))]
        moved = float(sum(part.total for part in parts) / sum(part.count for part in parts))
        undone = backup is not None and kl.undo is not None and not moved < kl.undo
        if backup is not None and undone:
            self._restore(backup)
            self._rate_scale /= 4
        elif kl.target is not None and moved > kl.target * _RATE_STEP:
            self._rate_scale /= _RATE_STEP
        elif kl.target is not None and moved < kl.target / _RATE_STEP:
            self._rate_scale = min(1.0, self._rate_scale * _RATE_STEP)
        return report | {"kl": moved, "kl_undone": undone, "lr": rates["policy"]}

    @torch.no_grad()
    def prepare(self, rollout: Rollout) -> tuple[Batch, dict[str, float]]:
        """Score the rollout's decisions again, and work out their advantages."""
        assert rollout.decisions is not None, "the collector must keep its decisions"
        assert rollout.decisions.features is not None
        config, device = self.config, self.policy.device
        episode, columns = rollout.decisions.episode, rollout.decisions.columns
        encoded, trace = rollout.decisions.features, columns["trace"]
        time = rollout.decisions.step[:, None] + torch.arange(self.policy.chunk).to(episode)
        ran = (time < rollout.outcome["length"][episode, None]).to(device)
        rewards = rollout.outcome["rewards"][episode[:, None], time].to(device)
        episode, acted = episode.to(device), ran.any(1)

        # The ratio starts at exactly 1, whatever precision or kernels the collector had.
        log_prob, features = self._rescore(self.policy, encoded, trace)
        gap = (log_prob - columns["seen"]["log_prob"]).abs()[ran]
        report = {"log_prob_gap": gap.mean().item(), "log_prob_gap_max": gap.max().item()}
        report["cached"] = encoded.cached
        fixed = {
            "ran": ran,
            "log_prob": log_prob,
            "weights": losses.unit_weights(
                ran, episode, config.ratio, by_length=config.length_norm
            ),
        }
        if self._reference is not None:
            fixed["reference"] = self._rescore(self._reference, encoded, trace)[0]

        if self.critic is None:
            scores = advantages.group_advantages(rollout.returns, rollout.groups)
            fixed["advantages"] = scores.to(device)[episode]
        else:
            inputs = self.critic.inputs(features, columns["seen"]["privileged"])
            values = self.critic(inputs)
            follows = torch.cat([episode[1:] == episode[:-1], acted.new_zeros(1)])
            paid, discounts = advantages.chunk_returns(rewards, ran, config.gamma)
            raw = advantages.gae(paid, discounts, values, acted, follows, config.gae_lambda)
            fixed |= {"critic_input": inputs, "values": values, "targets": raw + values}
            fixed["advantages"] = raw.masked_scatter(acted, advantages.standardize(raw[acted]))
            unexplained = raw[acted].var(correction=0) / (raw + values)[acted].var(correction=0)
            report |= {
                "value": values[acted].mean().item(),
                "explained_variance": 1 - unexplained.item(),
            }
        return Batch(encoded, trace, fixed)[acted], report

    def _descend(
        self, batch: Batch, rates: dict[str, float], *, with_policy: bool
    ) -> dict[str, float]:
        """The epochs. The policy stops when it has gone far enough; the critic goes on."""
        logs: dict[str, list[float]] = defaultdict(list)
        target, steps, skipped, stopped = self.config.kl.target, 0, 0, False
        for _ in range(self.config.epochs):
            order = torch.randperm(len(batch))
            for rows in order.chunk(self.config.minibatches):
                terms = self._gradients(batch[rows], with_policy=with_policy)
                if with_policy and target is not None and terms["kl"].mean > 2 * target:
                    with_policy, stopped = False, True
                    terms = self._gradients(batch[rows], with_policy=False)
                if not terms:
                    break
                if not self._optimizer.apply(terms, rates):
                    skipped += 1
                    continue
                steps += with_policy
                for name, term in terms.items():
                    logs[name].append(term.mean.item())
        means = {name: fmean(values) for name, values in logs.items()}
        return means | {"policy_steps": steps, "kl_stopped": stopped, "skipped": skipped}

    def _gradients(self, batch: Batch, *, with_policy: bool) -> Terms:
        size = self._micro_batch if with_policy else None
        pieces = torch.arange(len(batch)).split(size or len(batch))
        parts = (self.objective(batch[rows], with_policy=with_policy) for rows in pieces)
        return self._optimizer.accumulate(parts, self.objective.counts(batch))

    def _split(self, count: int) -> tuple[Tensor, ...]:
        size = math.ceil(count / self.config.minibatches)
        return torch.arange(count).split(min(size, self._micro_batch or size))

    def _rescore(self, judge: Scores, encoded: Features, trace: Tensors) -> tuple[Tensor, Tensor]:
        scores = [
            judge.score(encoded[rows].read(self.policy), take(trace, rows))
            for rows in self._split(len(encoded))
        ]
        return torch.cat([s.log_prob for s in scores]), torch.cat([s.features for s in scores])

    def state_dict(self) -> Tensors:
        """All that an update changes, but for the policy's own weights."""
        return {
            **nest("critic", self.critic.state_dict() if self.critic else {}),
            **nest("optimizer", self._optimizer.state_dict()),
            "rate_scale": torch.tensor(self._rate_scale, dtype=torch.float64),
        }

    def load_state_dict(self, state: Tensors) -> None:
        if self.critic:
            self.critic.load_state_dict(unnest("critic", state))
        self._optimizer.load_state_dict(unnest("optimizer", state))
        self._rate_scale = float(state["rate_scale"])

    def _snapshot(self) -> Tensors:
        tensors = {**self.state_dict(), **nest("policy", self.weights())}
        return {name: tensor.detach().clone() for name, tensor in tensors.items()}

    def _restore(self, snapshot: Tensors) -> None:
        self.load_state_dict(snapshot)
        self.policy.load_state_dict(unnest("policy", snapshot), strict=False)
