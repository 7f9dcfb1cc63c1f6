"""Training a policy's vision to estimate the simulator's state: before imitation, and during RL.

The state is a label for this alone. The policy acts on pixels.
"""

from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Annotated

import torch
from torch import Tensor

from algos.optim import WARMUP, Optimizer, Terms, loss_term, unfrozen
from algos.rollout.batch import Rollout
from algos.strategy import Strategy
from algos.supervised.trainer import SupervisedObjective
from vla.config import Fraction, Positive
from vla.observation import LabelledFrames, Observation
from vla.policy import StateEstimator, Tensors, take

_PRECISE = 0.2
"""The error, in standard deviations, beyond which the loss is linear and not quadratic."""
_OUTLIER = 0.3
"""In RL, the loss beyond which it grows only as its logarithm."""


def estimation_terms(errors: Tensor, *, robust: bool = False) -> Terms:
    """A Huber loss. RL knocks objects over and out of sight, so there it must be `robust` too.

    That would slow down a new network, all of whose errors are large.
    """
    loss = (errors.square() + _PRECISE**2).sqrt() - _PRECISE
    return {
        "estimate_loss": loss_term(_OUTLIER * (loss / _OUTLIER).log1p() if robust else loss),
        "estimate_error": loss_term(errors.detach().abs(), weight=0),
    }


class StateEstimationObjective(SupervisedObjective):
    def __init__(self, estimator: StateEstimator, frames: LabelledFrames) -> None:
        super().__init__()
        self.estimator, self._frames = estimator, frames
        estimator.fit_statistics(frames)

    def draw(self, size: int) -> LabelledFrames:
        rows = torch.randint(len(self._frames), (size,))
        return self._frames[rows].to(next(self.parameters()).device)

    def forward(self, batch: LabelledFrames) -> Terms:
        inputs = self.estimator.inputs(batch.observation)
        return estimation_terms(self.estimator.errors(inputs, batch.privileged))


@dataclass
class EstimatorConfig:
    """For a policy whose vision estimates the simulator's state."""

    share: Annotated[float, Fraction] = 0.65
    """The share of each RL iteration's frames that the vision trains on. With 0 it is frozen."""
    batch_size: Annotated[int, Positive] = 64
    """Frames in a gradient step."""
    lr: Annotated[float, Positive] = 6e-4
    """The vision's learning rate during RL, which decays as the policy's does."""


class EstimatorLearner:
    """Keeps the vision right on the states that the policy visits.

    With several learners, each takes the same steps on the frames of all.
    """

    def __init__(
        self, estimator: StateEstimator, config: EstimatorConfig, strategy: Strategy
    ) -> None:
        self._estimator, self._config, self._strategy = estimator, config, strategy
        self.optimizer = Optimizer(
            {"all": estimator.parameters()}, 1.0, precondition=True, warmup=WARMUP
        )

    def update(self, rollout: Rollout, decay: float, *, spare: bool = False) -> dict[str, float]:
        """Every frame is new to it, so the error that it returns is that on unseen states."""
        config, logs = self._config, []
        inputs = self._chosen(rollout, spare=spare)
        with unfrozen(self._estimator):
            for rows in torch.randperm(len(inputs["privileged"])).split(config.batch_size):
                terms = self.optimizer.accumulate([partial(self._terms, take(inputs, rows))], {})
                if self.optimizer.apply(terms, {"all": config.lr * decay}):
                    logs.append(terms["estimate_error"].mean.item())
        return {"estimate_error": fmean(logs)} if logs else {}

    def _terms(self, batch: Tensors) -> Terms:
        return estimation_terms(self._estimator.errors(batch, batch["privileged"]), robust=True)

    def _chosen(self, rollout: Rollout, *, spare: bool) -> Tensors:
        """Decisions of all learners. A long episode, which is mostly stuck, gives fewer."""
        assert rollout.decisions is not None
        episodes = rollout.decisions.episode.cpu()
        count = max(round(self._config.share * len(episodes)), 1)
        with torch.random.fork_rng([]):  # Ranks draw different amounts, and then must agree.
            rows = torch.multinomial(episodes.bincount()[episodes].float() ** -2, count)
        some, device = rollout.decisions[rows], next(self._estimator.parameters()).device
        observation = Observation(
            some.columns["images"],
            rollout.outcome["states"][some.episode, some.step],
            [rollout.instructions[episode] for episode in some.episode.tolist()],
        )
        inputs = self._estimator.inputs(observation.to(device))
        inputs["privileged"] = some.columns["seen"]["privileged"].to(device)
        return {
            name: self._strategy.join(own[:0] if spare else own) for name, own in inputs.items()
        }
