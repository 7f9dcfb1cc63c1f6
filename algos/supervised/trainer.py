"""The supervised loop. Behaviour cloning, vision pretraining and reward critics all use it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Protocol, Self

import torch
from torch import nn

from algos.optim import Optimizer, Terms, seeded
from algos.strategy import Strategy, assign, is_sharded
from vla.config import NonNegative, Positive, Tracked
from vla.errors import HoneError
from vla.policy import Tensors, nest, unnest

LOG_EVERY = 50


@dataclass
class FitConfig(Tracked):
    steps: Annotated[int, NonNegative] = 2000
    """Gradient steps. With 0 the stage is left out."""
    batch_size: Annotated[int, Positive] = 128
    """Examples in a gradient step."""
    lr: Annotated[float, Positive] = 1e-3
    """Peak learning rate, with a short warm-up and a cosine decay to zero."""

    def lr_at(self, step: int) -> float:
        warm = min(1.0, (step + 1) / (0.03 * self.steps))
        return self.lr * warm * (1 + math.cos(math.pi * step / self.steps)) / 2

    def scaled_for(self, success: float) -> Self:
        """For a policy that has this success rate to lose. A perfect one takes a tenth of `lr`."""
        return replace(self, lr=self.lr * 0.1**success)


class SupervisedObjective(nn.Module, ABC):
    """A supervised method: its data and its loss."""

    @abstractmethod
    def draw(self, size: int) -> Any:
        """A batch, by torch's global random numbers."""

    @abstractmethod
    def forward(self, batch: Any) -> Terms: ...

    def split(
        self, batch: Any, strategy: Strategy
    ) -> tuple[Sequence[Callable[[], Terms]], Tensors]:
        """This rank's share of `batch` in parts that fit, for `Optimizer.accumulate`."""
        assert strategy.size == 1, "several learners need an objective that can split its batch"
        return [partial(self, batch)], {}


class StepLearner(Protocol):
    @property
    def config(self) -> FitConfig: ...

    def update(self, step: int) -> dict[str, float]: ...


class SupervisedLearner:
    def __init__(
        self,
        objective: SupervisedObjective,
        config: FitConfig,
        seed: int,
        strategy: Strategy | None = None,
        *,
        soap: bool = False,
        ema: float = 0.0,
    ) -> None:
        """`ema` is the share of the steps over which the weights are averaged."""
        self.objective, self.config, self._seed, self._ema = objective, config, seed, ema
        self._strategy = strategy or Strategy()
        self._strategy.adopt(objective)
        learning = [p for p in objective.parameters() if p.requires_grad]
        self._optimizer = Optimizer({"all": learning}, 1.0, self._strategy, precondition=soap)
        self._weights = {str(n): p for n, p in enumerate(learning)} if ema else {}
        if any(map(is_sharded, self._weights.values())):
            raise HoneError("Sharded weights cannot be averaged. Set imitation.ema=0.")
        self._average = {name: p.detach().clone() for name, p in self._weights.items()}

    def update(self, step: int) -> dict[str, float]:
        """One gradient step. Returns each Term's mean, or nothing if it was not finite."""
        config, strategy = self.config, self._strategy
        with seeded(self._seed, step):
            parts, counts = self.objective.split(self.objective.draw(config.batch_size), strategy)
            # All drew the same batch. The noise that each adds to its share must differ.
            with seeded(self._seed, step, strategy.rank) if strategy.rank else nullcontext():
                terms = self._optimizer.accumulate(parts, counts)
        applied = self._optimizer.apply(terms, {"all": config.lr_at(step)})
        self._update_average(step)
        return {name: term.mean.item() for name, term in terms.items()} if applied else {}

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        """After the last step, the average replaces the weights."""
        span = min(step + 1, max(self._ema * self.config.steps, 1))
        for name, weight in self._weights.items():
            self._average[name].lerp_(weight, 1 / span)
        if step + 1 == self.config.steps:
            assign(self._weights, self._average)

    def state_dict(self) -> Tensors:
        return self._optimizer.state_dict() | nest("average", self._average)

    def load_state_dict(self, state: Tensors) -> None:
        assign(self._average, unnest("average", state))
        self._optimizer.load_state_dict({k: x for k, x in state.items() if k[:8] != "average/"})


def fit(learner: StepLearner, first: int = 0) -> Iterator[tuple[int, dict[str, float]]]:
    """The loop. Every LOG_EVERY steps it yields the steps done, and the means since last time."""
    steps = learner.config.steps
    for begin in range(first, steps, LOG_EVERY):
        end = min(begin + LOG_EVERY, steps)
        logs = [log for step in range(begin, end) if (log := learner.update(step))]
        means = {name: sum(log[name] for log in logs) / len(logs) for name in (logs or [{}])[0]}
        yield end, {**means, "skipped": end - begin - len(logs)}
