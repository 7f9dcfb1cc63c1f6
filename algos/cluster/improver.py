"""An on-policy learner on Ray, for a collector that stays in the driver, beside the robot."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from algos.cluster.config import Lost, RayConfig
from algos.cluster.remote_learner import Away, joined
from algos.cluster.workers import Worker
from algos.memory import place
from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.learner import OnPolicyLearner
from algos.on_policy.reference import ReferencePolicy
from algos.rollout.batch import Rollout
from algos.strategy import assign
from algos.tracking.progress import say
from vla import checkpoint
from vla.errors import HoneError
from vla.policy import Tensors

Opening = tuple[Path, OnPolicyConfig, int, int | None]
Learned = tuple[Tensors, Tensors]
"""The policy's trainable weights, and the learner's state."""
_STARTS = 5


class Improver(Worker):
    _learner: OnPolicyLearner

    def update(
        self, rollout: Rollout, iteration: int, opening: tuple[Opening, Learned] | None
    ) -> tuple[dict[str, float], Learned]:
        if opening:
            (file, config, seed, micro_batch), learned = opening
            saved = checkpoint.read(file)
            policy = place(saved.policy(), self._device)
            reference = ReferencePolicy(policy, saved.weights) if config.kl.penalty else None
            self._learner = OnPolicyLearner(
                policy, config, seed=seed, reference=reference, micro_batch=micro_batch
            )
            _adopt(self._learner, learned)
        metrics = self._learner.update(rollout, iteration)
        return metrics, (self._learner.weights(), self._learner.state_dict())


class RayImprover:
    """After each update, `mirror` is as the worker's learner is. So it is what a run saves."""

    def __init__(self, config: RayConfig, mirror: OnPolicyLearner, opening: Opening) -> None:
        self._config, self._mirror, self._opening = config, mirror, opening
        self._worker: Away | None = None

    def weights(self) -> Tensors:
        return self._mirror.weights()

    def update(self, rollout: Rollout, iteration: int) -> dict[str, float]:
        for _ in range(_STARTS):
            learned = self._mirror.weights(), self._mirror.state_dict()
            opening = None if self._worker else (self._opening, learned)
            self._worker = self._worker or Away(self._config, Improver, self._config.stall_seconds)
            try:
                metrics, learned = self._worker.call("update", rollout, iteration, opening)
            except Lost as error:
                say(f"The learner was lost ({error}). Another takes up the same batch.")
                self.close()
            else:
                _adopt(self._mirror, learned)
                return metrics
        raise HoneError(
            f"The learner died or stalled {_STARTS} times in a row. If memory is short, lower "
            "memory.micro_batch. The same command resumes."
        )

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None


def _adopt(learner: OnPolicyLearner, learned: Learned) -> None:
    assign(learner.weights(), learned[0])
    learner.load_state_dict(learned[1])


@contextmanager
def improving(
    config: RayConfig, mirror: OnPolicyLearner, imitator: Path, seed: int, micro_batch: int | None
) -> Iterator[RayImprover]:
    with joined(config):
        improver = RayImprover(config, mirror, (imitator, mirror.config, seed, micro_batch))
        try:
            yield improver
        finally:
            improver.close()
