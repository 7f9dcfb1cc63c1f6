"""The on-policy learner: advantages, then epochs of minibatches under KL control."""

import math
from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from statistics import fmean

import torch
from torch import Tensor

from algos.feature_cache import Features
from algos.on_policy import losses
from algos.on_policy.advantages import Advantages, Trajectories
from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.gae import GAE
from algos.on_policy.grpo import GRPO
from algos.on_policy.objective import Minibatch, PolicyGradient, ValueFunction
from algos.on_policy.reference import ReferencePolicy, ScoresActions
from algos.on_policy.stage_shaping import RolloutShaping
from algos.optim import WARMUP, Optimizer, Terms, reduce_terms, require_shape, seeded, zeroed
from algos.rollout.batch import Rollout
from algos.strategy import Strategy, assign
from algos.supervised.state_estimation import EstimatorLearner
from vla.errors import HoneError
from vla.heads.gaussian import GaussianNoise
from vla.policy import Policy, Tensors, nest, take, unnest

_LR_STEP = 1.5
"""The factor by which KL control moves the learning rate after an update."""
_ESTIMATORS = {"gae": GAE(), "group": GRPO()}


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
        shaping: RolloutShaping | None = None,
    ) -> None:
        """`reference` is the reference policy of `config.kl.penalty`."""
        if config.kl.penalty and reference is None:
            raise HoneError("kl.penalty needs a reference policy.")
        self.policy, self.config, self._seed, self._reference = policy, config, seed, reference
        self._micro_batch, self._strategy = micro_batch, strategy or Strategy()
        self._shaping = shaping
        self.critic: ValueFunction | None = None
        if config.needs_values:
            with seeded(seed):
                self.critic = ValueFunction(config.critic, policy.width, privileged_size)
            self.critic.to(policy.device)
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
        # Adam's first steps move every weight by the full learning rate, so KL control starts low.
        self._lr_scale = 1.0 if config.kl.target is None else _LR_STEP**-3

    def weights(self) -> Tensors:
        return self.policy.changing()

    @property
    def needs_observations(self) -> bool:
        """Whether the collector must keep the frames of each decision."""
        return self._vision is not None

    def update(self, rollout: Rollout, iteration: int, *, spare: bool = False) -> dict[str, float]:
        """A few epochs on `rollout`, under KL control. Returns what there is to log.

        With several learners, each brings its own whole groups of episodes, and the result is
        that of one learner with them all. One with none passes any rollout as `spare`.
        """
        if not len(rollout):
            return {}
        decay = 1 - (1 - self.config.final_lr) * iteration / max(self.config.iterations - 1, 1)
        shaped, metrics = self._shaping(rollout, spare=spare) if self._shaping else (rollout, {})
        metrics |= self._update_policy(shaped, iteration, decay, spare=spare)
        if self._vision:  # Last, since features that were not cached are computed again.
            with seeded(self._seed, iteration, 1):
                metrics |= self._vision.update(rollout, decay, spare=spare)
        factor = self._std_factor(rollout, iteration, spare=spare)
        for head in self.policy.modules():
            if isinstance(head, GaussianNoise):
                head.scale_std(factor)
        return metrics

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
        batch, metrics = self.prepare(rollout, stale=stale, spare=spare)
        sizes = self._strategy.sizes(0 if spare else len(batch))
        rates = {"policy": config.lr * decay * self._lr_scale, "critic": config.critic.lr}
        warming_up = self.critic is not None and iteration < config.critic.warmup
        backup = self._snapshot() if kl.undo and not warming_up else None
        with seeded(self._seed, iteration):
            metrics |= self._run_epochs(batch, sizes, rates, with_policy=not warming_up)
        if warming_up:
            return metrics

        with torch.no_grad():
            parts = [
                self._strategy.run(partial(self._terms, batch, rows)) for rows in self._split(sizes)
            ]
        measured_kl = float(reduce_terms(parts, self._strategy)["kl"].mean)
        undone = backup is not None and kl.undo is not None and not measured_kl < kl.undo
        if backup is not None and undone:
            self._restore(backup)
            self._lr_scale /= 4
        elif kl.target is not None and measured_kl > kl.target * _LR_STEP:
            self._lr_scale /= _LR_STEP
        elif kl.target is not None and measured_kl < kl.target / _LR_STEP:
            self._lr_scale = min(1.0, self._lr_scale * _LR_STEP)
        return metrics | {"kl": measured_kl, "kl_undone": undone, "lr": rates["policy"]}

    @torch.no_grad()
    def prepare(
        self, rollout: Rollout, *, stale: bool = False, spare: bool = False
    ) -> tuple[Minibatch, dict[str, float]]:
        """Recompute the log-probabilities of the rollout's actions, and estimate advantages."""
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
            return self._strategy.join(rows[:0] if spare else rows)

        # The ratio starts at exactly 1, whatever precision or kernels the collector had.
        log_prob, features = self._log_probs(self.policy, encoded, trace)
        drift = log_prob - columns["seen"]["log_prob"]
        gap = all_gather(drift.abs()[executed])
        metrics = {"log_prob_gap": gap.mean().item(), "log_prob_gap_max": gap.max().item()}
        metrics["cached"] = encoded.cached
        units = losses.unit_weights(executed, episode, config.ratio, by_length=config.length_norm)
        fixed = {"executed": executed, "log_prob": log_prob, "weights": units}
        if stale:
            # Decoupled PPO: clip around the current policy, and weight by current / behaviour.
            log_ratio = losses.pool(drift, executed, config.ratio)
            weights = losses.importance(log_ratio, config.max_importance)
            used = all_gather(weights[(units > 0).expand_as(weights)])
            fixed["importance"] = weights
            metrics["effective_share"] = (used.mean().square() / used.square().mean()).item()
        if (reference := self._reference) is not None:
            swaps = isinstance(reference, ReferencePolicy)  # Once, while its weights are in shards.
            with reference.swapped_in() if swaps else nullcontext(reference) as scorer:  # type: ignore[attr-defined]
                fixed["reference"] = self._log_probs(scorer, encoded, trace)[0]
            succeeded = rollout.outcome["success"].to(device)[episode]
            fixed["penalised"] = ~(succeeded & config.kl.only_failures)

        values = None
        if self.critic is not None:
            inputs = self.critic.inputs(features, columns["seen"]["privileged"])
            values = self._strategy.run(partial(self.critic, inputs))
            fixed |= {"critic_input": inputs, "values": values}
            metrics["value"] = all_gather(values[acted]).mean().item()
        returns, groups = rollout.returns.to(device), rollout.groups.to(device)
        result = self._estimate(
            Trajectories(returns, groups, episode, rewards, executed, values, all_gather)
        )
        fixed["advantages"] = result.advantages
        if result.value_targets is not None:
            fixed["targets"] = result.value_targets
        return Minibatch(encoded, trace, fixed)[acted], metrics | result.metrics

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

    def _run_epochs(
        self, batch: Minibatch, sizes: list[int], rates: dict[str, float], *, with_policy: bool
    ) -> dict[str, float]:
        """The policy stops early at twice the target KL. The value function goes on."""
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
        """`rows` are a minibatch of all learners' decisions."""
        if not with_policy and self.critic is None:
            return {}
        pieces = self._strategy.own(rows, sizes, self._micro_batch if with_policy else None)
        parts = [partial(self._terms, batch, piece, with_policy=with_policy) for piece in pieces]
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

    def _log_probs(
        self, scorer: ScoresActions, encoded: Features, trace: Tensors
    ) -> tuple[Tensor, Tensor]:
        log_probs, features = [], []
        for rows in self._split(self._strategy.sizes(len(encoded))):
            some = rows if len(rows) else rows.new_zeros(1)
            work = partial(scorer.score, encoded[some].read(self.policy), take(trace, some))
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
            **nest("shaping", self._shaping.state_dict() if self._shaping else {}),
            "rate_scale": torch.tensor(self._lr_scale, dtype=torch.float64),
        }

    def load_state_dict(self, state: Tensors) -> None:
        if self.critic:
            assign(self.critic.state_dict(), unnest("critic", state))
        self._optimizer.load_state_dict(unnest("optimizer", state))
        if self._vision:
            self._vision.optimizer.load_state_dict(unnest("vision", state))
        if self._shaping:
            self._shaping.load_state_dict(unnest("shaping", state))
        self._lr_scale = float(state["rate_scale"])

    def _snapshot(self) -> Tensors:
        tensors = {**self.state_dict(), **nest("policy", self.weights())}
        return {name: tensor.detach().clone() for name, tensor in tensors.items()}

    def _restore(self, snapshot: Tensors) -> None:
        self.load_state_dict(snapshot)
        assign(self.weights(), unnest("policy", snapshot))
