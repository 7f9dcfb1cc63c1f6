"""The on-policy learner: advantages, then epochs of minibatches under KL control.

A small policy scores every decision before the epochs and after them. A published model's samples
bring their log-probabilities and features along, so it runs once an epoch: a one-pass update.
"""

import math
from collections import defaultdict
from functools import partial

import torch
from torch import Tensor

from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.objective import Minibatch, PolicyGradient, ValueFunction
from algos.on_policy.preparation import Prepared, RolloutScorer, is_one_pass, log_prob_gaps
from algos.on_policy.reference import ScoresActions
from algos.on_policy.stage_shaping import RolloutShaping
from algos.optim import (
    WARMUP,
    Optimizer,
    Term,
    Terms,
    means,
    reduce_terms,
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
        self.policy, self.config, self._seed = policy, config, seed
        self._micro_batch, self._strategy = micro_batch, strategy or Strategy()
        self._shaping = shaping
        self.critic: ValueFunction | None = None
        if config.needs_values:
            with seeded(seed):
                self.critic = ValueFunction(config.critic, policy.width, privileged_size)
            self.critic.to(policy.device)
        self._scorer = RolloutScorer(
            policy, self.critic, reference, config, self._strategy, micro_batch
        )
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
        estimated = self._scorer.scored(rollout, stale=stale, spare=spare)
        batch, metrics = estimated()
        sizes = self._strategy.sizes(0 if spare else len(batch))
        rates = {"policy": config.lr * decay * self._lr_scale, "critic": config.critic.lr}
        warming_up = self.critic is not None and iteration < config.critic.warmup
        backup = self._snapshot() if kl.undo and not warming_up else None
        recorded = batch.fixed["log_prob"].clone() if is_one_pass(rollout, stale=stale) else None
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
            measured_kl = self._kl(batch, self._scorer.split(sizes))
        else:  # The first minibatch has been scored with the old weights.
            own = torch.cat(self._strategy.own(minibatches[0], sizes, None))
            first = take(batch.fixed | {"recorded": recorded}, own)
            drift = (first["log_prob"] - first["recorded"])[first["executed"]]
            metrics |= log_prob_gaps(self._strategy.join(drift))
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

    def prepare(self, rollout: Rollout, *, stale: bool = False, spare: bool = False) -> Prepared:
        """The log-probabilities of the rollout's actions by these weights, and the advantages."""
        return self._scorer.scored(rollout, stale=stale, spare=spare)()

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
