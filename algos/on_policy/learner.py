"""The on-policy learner: a rollout in, new weights out."""

import math
from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from statistics import fmean

import torch
from torch import Tensor

from algos.feature_cache import Features
from algos.on_policy import advantages, losses
from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.objective import Minibatch, PolicyGradient, ValueFunction
from algos.on_policy.reference import ReferencePolicy, ScoresActions
from algos.optim import WARMUP, Optimizer, Terms, reduce_terms, seeded, zeroed
from algos.rollout.batch import Rollout
from algos.strategy import Strategy, assign
from algos.supervised.state_estimation import EstimatorLearner
from vla.errors import HoneError
from vla.heads.gaussian import GaussianHead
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
        reference: ScoresActions | None = None,
        micro_batch: int | None = None,
        strategy: Strategy | None = None,
    ) -> None:
        """`reference` is the policy that `config.kl.penalty` pulls towards."""
        if config.kl.penalty and reference is None:
            raise HoneError("kl.penalty needs a reference policy.")
        self.policy, self.config, self._seed, self._reference = policy, config, seed, reference
        self._micro_batch, self._strategy = micro_batch, strategy or Strategy()
        self.critic: ValueFunction | None = None
        if config.advantage == "gae":
            with seeded(seed):
                self.critic = ValueFunction(config.critic, policy.width, privileged_size).to(
                    policy.device
                )
        self.objective = PolicyGradient(policy, self.critic, config)
        self._strategy.adopt(self.objective)
        groups = {"policy": list(policy.trainable().values())}
        if self.critic is not None:
            groups["critic"] = list(self.critic.parameters())
        soap = config.optimizer == "soap"
        self._optimizer = Optimizer(
            groups, config.max_grad_norm, self._strategy, precondition=soap, warmup=WARMUP
        )
        self._vision: EstimatorLearner | None = None
        if (estimator := policy.estimator()) and config.estimator.share and privileged_size:
            if privileged_size != estimator.size:
                raise HoneError(
                    f"The policy's vision estimates {estimator.size} numbers, and this simulator's "
                    f"state has {privileged_size}. Give it the state that the policy was trained "
                    "on, or keep the vision frozen with algo.estimator.share=0."
                )
            self._vision = EstimatorLearner(estimator, config.estimator, self._strategy)
        # Adam's first steps move every weight by the whole rate, so KL control starts low.
        self._rate_scale = 1.0 if config.kl.target is None else _RATE_STEP**-3

    def weights(self) -> Tensors:
        return self.policy.changing()

    @property
    def needs_observations(self) -> bool:
        """Whether the collector must keep the frames of each decision."""
        return self._vision is not None

    def update(self, rollout: Rollout, iteration: int, *, spare: bool = False) -> dict[str, float]:
        """A few epochs on `rollout`, under KL control. Returns what there is to log.

        With several learners, each brings its own whole groups of episodes, and the result is
        that of one learner with them all. One that has none brings any, as `spare`.
        """
        if not len(rollout):
            return {}
        decay = 1 - (1 - self.config.final_lr) * iteration / max(self.config.iterations - 1, 1)
        report = self._update_policy(rollout, iteration, decay, spare=spare)
        if self._vision:  # Last, since features that were not cached are worked out again.
            with seeded(self._seed, iteration, 1):
                report |= self._vision.update(rollout, decay, spare=spare)
        factor = self._std_factor(rollout, iteration, spare=spare)
        for head in self.policy.modules():
            if isinstance(head, GaussianHead):
                head.scale_std(factor)
        return report

    def _std_factor(self, rollout: Rollout, iteration: int, *, spare: bool) -> float:
        config = self.config
        factor = config.final_std ** (1 / max(config.iterations, 1))
        if not config.min_rewarded or iteration >= config.critic.warmup:
            return factor
        rewarded = (rollout.returns != 0).float().to(self.policy.device)
        share = self._strategy.join(rewarded[:0] if spare else rewarded).mean()
        return factor / 2 if share < config.min_rewarded else factor

    def _update_policy(
        self, rollout: Rollout, iteration: int, decay: float, *, spare: bool
    ) -> dict[str, float]:
        config, kl = self.config, self.config.kl
        stale = rollout.version is not None and rollout.version < iteration
        batch, report = self.prepare(rollout, stale=stale, spare=spare)
        sizes = self._strategy.sizes(0 if spare else len(batch))
        rates = {"policy": config.lr * decay * self._rate_scale, "critic": config.critic.lr}
        warming = self.critic is not None and iteration < config.critic.warmup
        backup = self._snapshot() if kl.undo and not warming else None
        with seeded(self._seed, iteration):
            report |= self._descend(batch, sizes, rates, with_policy=not warming)
        if warming:
            return report

        with torch.no_grad():
            parts = [
                self._strategy.run(partial(self._terms, batch, rows)) for rows in self._split(sizes)
            ]
        moved = float(reduce_terms(parts, self._strategy)["kl"].mean)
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
    def prepare(
        self, rollout: Rollout, *, stale: bool = False, spare: bool = False
    ) -> tuple[Minibatch, dict[str, float]]:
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

        def everyone(rows: Tensor) -> Tensor:
            return self._strategy.join(rows[:0] if spare else rows)

        # The ratio starts at exactly 1, whatever precision or kernels the collector had.
        log_prob, features = self._rescore(self.policy, encoded, trace)
        drift = log_prob - columns["seen"]["log_prob"]
        gap = everyone(drift.abs()[ran])
        report = {"log_prob_gap": gap.mean().item(), "log_prob_gap_max": gap.max().item()}
        report["cached"] = encoded.cached
        fixed = {
            "ran": ran,
            "log_prob": log_prob,
            "weights": losses.unit_weights(
                ran, episode, config.ratio, by_length=config.length_norm
            ),
        }
        if stale:
            # The clip stays around the present policy, and this makes up the rest of the way.
            weights = losses.importance(
                losses.pool(drift, ran, config.ratio), config.max_importance
            )
            used = everyone(weights[(fixed["weights"] > 0).expand_as(weights)])
            fixed["importance"] = weights
            report["effective_share"] = (used.mean().square() / used.square().mean()).item()
        if (reference := self._reference) is not None:
            swaps = isinstance(
                reference, ReferencePolicy
            )  # Once, and while its weights are in shards.
            with reference.in_force() if swaps else nullcontext(reference) as judge:  # type: ignore[attr-defined]
                fixed["reference"] = self._rescore(judge, encoded, trace)[0]
            fixed["pulled"] = ~(
                rollout.outcome["success"].to(device)[episode] & config.kl.only_failures
            )

        if self.critic is None:
            scores = advantages.group_advantages(rollout.returns, rollout.groups)
            fixed["advantages"] = scores.to(device)[episode]
        else:
            inputs = self.critic.inputs(features, columns["seen"]["privileged"])
            values = self._strategy.run(partial(self.critic, inputs))
            follows = torch.cat([episode[1:] == episode[:-1], acted.new_zeros(1)])
            paid, discounts = advantages.chunk_returns(rewards, ran, config.gamma)
            raw = advantages.gae(paid, discounts, values, acted, follows, config.gae_lambda)
            fixed |= {"critic_input": inputs, "values": values, "targets": raw + values}
            errors, guesses = everyone(raw[acted]), everyone(values[acted])
            standard = advantages.standardize(raw[acted], errors)
            fixed["advantages"] = raw.masked_scatter(acted, standard)
            unexplained = errors.var(correction=0) / (errors + guesses).var(correction=0)
            report |= {"value": guesses.mean().item(), "explained_variance": 1 - unexplained.item()}
        return Minibatch(encoded, trace, fixed)[acted], report

    def _descend(
        self, batch: Minibatch, sizes: list[int], rates: dict[str, float], *, with_policy: bool
    ) -> dict[str, float]:
        """The epochs. The policy stops when it has gone far enough; the critic goes on."""
        logs: dict[str, list[float]] = defaultdict(list)
        target, steps, skipped, stopped = self.config.kl.target, 0, 0, False
        orders = [torch.randperm(sum(sizes)) for _ in range(self.config.epochs)]
        for rows in (rows for order in orders for rows in order.chunk(self.config.minibatches)):
            terms = self._gradients(batch, rows, sizes, with_policy=with_policy)
            if with_policy and target is not None and terms["kl"].mean > 2 * target:
                with_policy, stopped = False, True
                terms = self._gradients(batch, rows, sizes, with_policy=False)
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

    def _gradients(
        self, batch: Minibatch, rows: Tensor, sizes: list[int], *, with_policy: bool
    ) -> Terms:
        """`rows` are a minibatch of the whole team's decisions."""
        if not with_policy and self.critic is None:
            return {}
        pieces = self._strategy.own(rows, sizes, self._micro_batch if with_policy else None)
        parts = [partial(self._terms, batch, own, with_policy=with_policy) for own in pieces]
        alone = self._strategy.size == len(pieces) == 1
        counts = {} if alone else self.objective.counts(batch[torch.cat(pieces)])
        return self._optimizer.accumulate(parts, counts)

    def _terms(self, batch: Minibatch, rows: Tensor, *, with_policy: bool = True) -> Terms:
        some = batch[rows if len(rows) else rows.new_zeros(1)]
        terms: Terms = self.objective(some, with_policy=with_policy)
        return terms if len(rows) else zeroed(terms)

    def _split(self, sizes: list[int]) -> list[Tensor]:
        size = math.ceil(max(sizes) / self.config.minibatches)
        return self._strategy.own(
            torch.arange(sum(sizes)), sizes, min(size, self._micro_batch or size)
        )

    def _rescore(
        self, judge: ScoresActions, encoded: Features, trace: Tensors
    ) -> tuple[Tensor, Tensor]:
        log_probs, features = [], []
        for rows in self._split(self._strategy.sizes(len(encoded))):
            some = rows if len(rows) else rows.new_zeros(1)
            work = partial(judge.score, encoded[some].read(self.policy), take(trace, some))
            score = self._strategy.run(work)
            log_probs.append(score.log_prob[: len(rows)])
            features.append(score.features[: len(rows)])
        return torch.cat(log_probs), torch.cat(features)

    def state_dict(self) -> Tensors:
        """All that an update changes, but for the policy's own weights."""
        return {
            **nest("critic", self.critic.state_dict() if self.critic else {}),
            **nest("optimizer", self._optimizer.state_dict()),
            **nest("vision", self._vision.optimizer.state_dict() if self._vision else {}),
            "rate_scale": torch.tensor(self._rate_scale, dtype=torch.float64),
        }

    def load_state_dict(self, state: Tensors) -> None:
        if self.critic:
            assign(self.critic.state_dict(), unnest("critic", state))
        self._optimizer.load_state_dict(unnest("optimizer", state))
        if self._vision:
            self._vision.optimizer.load_state_dict(unnest("vision", state))
        self._rate_scale = float(state["rate_scale"])

    def _snapshot(self) -> Tensors:
        tensors = {**self.state_dict(), **nest("policy", self.weights())}
        return {name: tensor.detach().clone() for name, tensor in tensors.items()}

    def _restore(self, snapshot: Tensors) -> None:
        self.load_state_dict(snapshot)
        assign(self.weights(), unnest("policy", snapshot))
