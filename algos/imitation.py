"""The supervised loop, and behaviour cloning as one use of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from algos.optim import Optimizer, Terms, seeded, summed
from vla.config import NonNegative, Positive
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import Policy, Tensors, join, take

LOG_EVERY = 50


@dataclass
class FitConfig:
    steps: Annotated[int, NonNegative] = 2000
    """Gradient steps. With 0 the stage is left out."""
    batch_size: Annotated[int, Positive] = 128
    """Examples in a step."""
    lr: Annotated[float, Positive] = 1e-3
    """The peak of a short warm-up and a cosine decay to zero."""


@dataclass
class ImitationConfig(FitConfig):
    demos_per_task: Annotated[int, Positive] = 2
    """Successful episodes taken from the scripted expert, unless `src` gives some."""


class Objective(nn.Module, ABC):
    """A supervised method: its data and its loss."""

    @abstractmethod
    def draw(self, size: int) -> Any:
        """A batch, by torch's global random numbers."""

    @abstractmethod
    def forward(self, batch: Any) -> Terms: ...


class SupervisedLearner:
    def __init__(self, objective: Objective, config: FitConfig, seed: int) -> None:
        self.objective, self.config, self._seed = objective, config, seed
        self._optimizer = Optimizer(
            {"all": (p for p in objective.parameters() if p.requires_grad)}, 1.0
        )

    def update(self, step: int) -> dict[str, float]:
        """One gradient step. Returns each Term's mean, or nothing if it was not finite."""
        config = self.config
        warm = min(1.0, (step + 1) / (0.03 * config.steps))
        rate = config.lr * warm * (1 + math.cos(math.pi * step / config.steps)) / 2
        with seeded(self._seed, step):
            terms: Terms = self.objective(self.objective.draw(config.batch_size))
        if not self._optimizer.step(terms, {"all": rate}):
            return {}
        return {name: term.mean.item() for name, term in terms.items()}

    def state_dict(self) -> Tensors:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: Tensors) -> None:
        self._optimizer.load_state_dict(state)


def fit(learner: SupervisedLearner, first: int = 0) -> Iterator[tuple[int, dict[str, float]]]:
    """The loop. Every LOG_EVERY steps it yields the steps done, and the means since last time."""
    steps = learner.config.steps
    for begin in range(first, steps, LOG_EVERY):
        end = min(begin + LOG_EVERY, steps)
        logs = [log for step in range(begin, end) if (log := learner.update(step))]
        means = {name: sum(log[name] for log in logs) / len(logs) for name in (logs or [{}])[0]}
        yield end, {**means, "skipped": end - begin - len(logs)}


class Cloning(Objective):
    """At each frame of `episodes`, predict the chunk of actions that followed it.

    The frozen part of the policy runs once, here, and not at every step.
    """

    def __init__(self, policy: Policy, episodes: Sequence[Episode]) -> None:
        super().__init__()
        self.policy = policy
        examples = [_examples(policy, e) for e in episodes if (e.frame_steps < len(e)).any()]
        if not examples:
            raise HoneError("The demonstrations have no frames, so there is nothing to imitate.")
        self._encoded, self._labels = (join(parts) for parts in zip(*examples, strict=True))

    def draw(self, size: int) -> tuple[Tensors, Tensors]:
        rows = torch.randint(len(self._labels["actions"]), (size,))
        return take(self._encoded, rows), take(self._labels, rows)

    def forward(self, batch: tuple[Tensors, Tensors]) -> Terms:
        encoded, labels = batch
        loss = self.policy.imitation_loss(encoded, labels["actions"])
        return {"loss": summed(loss, labels["valid"].float())}


def _examples(policy: Policy, episode: Episode) -> tuple[Tensors, Tensors]:
    steps = torch.tensor(episode.frame_steps)
    steps = steps[steps < len(episode)]
    observation = Observation(
        {name: torch.tensor(frames[: len(steps)]) for name, frames in episode.frames.items()},
        torch.tensor(episode.states)[steps],
        [episode.instruction] * len(steps),
    )
    time: Tensor = steps[:, None] + torch.arange(policy.horizon)
    labels = {
        "actions": torch.tensor(episode.actions)[time.clamp(max=len(episode) - 1)],
        "valid": time < len(episode),
    }
    on_device = {name: label.to(policy.device) for name, label in labels.items()}
    return policy.encode(observation.to(policy.device)), on_device
