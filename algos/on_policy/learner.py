"""The on-policy learner: advantages, then epochs of minibatches under KL control.

A small policy scores every decision before the epochs and after them. A published model's samples
bring their log-probabilities and features along, so it runs once an epoch: a one-pass update.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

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
from algos.optim import (
    WARMUP,
    Optimizer,
    Term,
    Terms,
    means,
    reduce_terms,
    require_shape,
    seeded,
    zeroed,
)
from algos.rollout.batch import Rollout
from algos.strategy import Strategy, assign, backup_copy
from algos.supervised.state_estimation import EstimatorLearner
from vla.errors import HoneError
from vla.heads.gaussian import GaussianNoise
from vla.policy import Policy, Tensors, nest, take, unnest

_LR_STEP = 1.5
"""The factor by which KL control moves the learning rate after an update."""
_KL_ROWS = 128
"""The most decisions that a one-pass update scores again, to measure its KL."""
_ESTIMATORS = {"gae": GAE(), "group": GRPO()}
_Prepared = tuple[Minibatch, dict[str, float]]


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
            groups,
            config.max_grad_norm,
            self._strategy,
            precondition=soap,
            warmup=WARMUP,
            settings=config.adam,
            rounded=config.adam.rounded(policy.trainable()) if config.adam else (),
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
        estimated = self._scored(rollout, stale=stale, spare=spare)
        batch, metrics = estimated()
        sizes = self._strategy.sizes(0 if spare else len(batch))
        rates = {"policy": config.lr * decay * self._lr_scale, "critic": config.critic.lr}
        warming_up = self.critic is not None and iteration < config.critic.warmup
        backup = self._snapshot() if kl.undo and not warming_up else None
        recorded = batch.fixed["log_prob"].clone() if _one_pass(rollout, stale=stale) else None
        with seeded(self._seed, iteration):
            for _ in range(config.critic.fits if self.critic else 0):
                self._run_epochs(batch, self._minibatches(sizes), sizes, rates, with_policy=False)
                batch = estimated()[0]
            minibatches = self._minibatches(sizes)
            metrics |= self._run_epochs(
                batch, minibatches, sizes, rates, with_policy=not warming_up
            )
        if warming_up:
            return metrics

        if recorded is None:
            measured_kl = self._kl(batch, self._split(sizes))
        else:  # The first minibatch has been scored with the old weights.
            own = torch.cat(self._strategy.own(minibatches[0], sizes, None))
            first = take(batch.fixed | {"recorded": recorded}, own)
            drift = (first["log_prob"] - first["recorded"])[first["executed"]]
            metrics |= _gaps(self._strategy.join(drift))
            measured_kl = metrics.get("kl", math.nan)
            if kl.target is not None or kl.undo:
                some = minibatches[0][:_KL_ROWS]
                measured_kl = self._kl(batch, self._strategy.own(some, sizes, self._micro_batch))
        undone = backup is not None and kl.undo is not None and not measured_kl < kl.undo
        if backup is not None and undone:
            self._restore(backup)
            self._lr_scale /= 4
        elif kl.target is not None and measured_kl > kl.target * _LR_STEP:
            self._lr_scale /= _LR_STEP
        elif kl.target is not None and measured_kl < kl.target / _LR_STEP:
            self._lr_scale = min(1.0, self._lr_scale * _LR_STEP)
        return metrics | {"kl": measured_kl, "kl_undone": undone, "lr": rates["policy"]}

    def _minibatches(self, sizes: list[int]) -> list[Tensor]:
        orders = [torch.randperm(sum(sizes)) for _ in range(self.config.epochs)]
        return [rows for order in orders for rows in order.chunk(self.config.minibatches)]

    @torch.no_grad()
    def _kl(self, batch: Minibatch, pieces: list[Tensor]) -> float:
        parts = [self._strategy.run(partial(self._terms, batch, rows)) for rows in pieces]
        return float(reduce_terms(parts, self._strategy)["kl"].mean)

    def prepare(self, rollout: Rollout, *, stale: bool = False, spare: bool = False) -> _Prepared:
        """The log-probabilities of the rollout's actions by these weights, and the advantages."""
        return self._scored(rollout, stale=stale, spare=spare)()

    @torch.no_grad()
    def _scored(self, rollout: Rollout, *, stale: bool, spare: bool) -> Callable[[], _Prepared]:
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
            return self._strategy.join(rows[:0] if spare else rows)

        seen, metrics = columns["seen"], {"cached": encoded.cached}
        if _one_pass(rollout, stale=stale):
            log_prob, features = seen["log_prob"], seen["features"]
        else:
            log_prob, features = self._log_probs(self.policy, encoded, trace)
            metrics |= _gaps(all_gather((log_prob - seen["log_prob"])[executed]))
        units = losses.unit_weights(executed, episode, config.ratio, by_length=config.length_norm)
        fixed = {"executed": executed, "log_prob": log_prob, "weights": units}
        if stale:
            # Decoupled PPO: clip around the current policy, and weight by current / behaviour.
            log_ratio = losses.pool(log_prob - seen["log_prob"], executed, config.ratio)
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

        if self.critic is not None:
            fixed["critic_input"] = self.critic.inputs(features, seen["privileged"])
        returns, groups = rollout.returns.to(device), rollout.groups.to(device)
        episodes = Trajectories(returns, groups, episode, rewards, executed, None, all_gather)
        whole, rows = Minibatch(encoded, trace, fixed), acted.cpu().nonzero()[:, 0]

        @torch.no_grad()
        def estimated() -> _Prepared:
            own, values = dict(fixed), None
            if self.critic is not None:
                values = self._strategy.run(partial(self.critic, fixed["critic_input"]))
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

    def _run_epochs(
        self,
        batch: Minibatch,
        minibatches: list[Tensor],
        sizes: list[int],
        rates: dict[str, float],
        *,
        with_policy: bool,
    ) -> dict[str, float]:
        """The policy stops early at twice the target KL. The value function goes on."""
        logs: dict[str, list[Term]] = defaultdict(list)
        target, steps, skipped, stopped = self.config.kl.target, 0, 0, False
        for number, rows in enumerate(minibatches):
            terms = self._gradients(batch, rows, sizes, with_policy=with_policy, first=not number)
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
                logs[name].append(term)
        logged = {name: means(own) for name, own in logs.items()}
        return logged | {"policy_steps": steps, "kl_stopped": stopped, "skipped": skipped}

    def _gradients(
        self,
        batch: Minibatch,
        rows: Tensor,
        sizes: list[int],
        *,
        with_policy: bool,
        first: bool = False,
    ) -> Terms:
        """`rows` are a minibatch of all learners' decisions."""
        if not with_policy and self.critic is None:
            return {}
        pieces = self._strategy.own(rows, sizes, self._micro_batch if with_policy else None)
        parts = [
            partial(self._terms, batch, piece, with_policy=with_policy, first=first)
            for piece in pieces
        ]
        alone = self._strategy.size == len(pieces) == 1
        counts = {} if alone else self.objective.counts(batch[torch.cat(pieces)])
        return self._optimizer.accumulate(parts, counts)

    def _terms(
        self, batch: Minibatch, rows: Tensor, *, with_policy: bool = True, first: bool = False
    ) -> Terms:
        some = batch[rows if len(rows) else rows.new_zeros(1)]
        rescore = partial(batch.rescore, rows) if first else None
        terms: Terms = self.objective(some, with_policy=with_policy, rescore=rescore)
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
        return backup_copy({**self.state_dict(), **nest("policy", self.weights())})

    def _restore(self, snapshot: Tensors) -> None:
        self.load_state_dict(snapshot)
        assign(self.weights(), unnest("policy", snapshot))


def _one_pass(rollout: Rollout, *, stale: bool) -> bool:
    """Whether the rollout holds all that scoring it with the learner's weights would give."""
    assert rollout.decisions is not None
    return "features" in rollout.decisions.columns["seen"] and not stale


def _gaps(drift: Tensor) -> dict[str, float]:
    """From the learner's log-probabilities less the collector's."""
    mean, most = torch.stack([drift.abs().mean(), drift.abs().max()]).tolist()
    return {"log_prob_gap": mean, "log_prob_gap_max": most}
