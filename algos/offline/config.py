"""The settings of the offline methods that train the policy itself."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from algos.config import AlgoConfig
from algos.supervised.trainer import FitConfig
from vla.config import Bound, Fraction, NonNegative, Positive, TwoOrMore


@dataclass
class CloningConfig(AlgoConfig):
    successes_only: bool = False
    """Leave out the episodes that are known to have failed."""

    @property
    def rounds(self) -> int:
        return 0


@dataclass
class ValuesConfig(FitConfig):
    steps: Annotated[int, Positive] = 1000
    """Gradient steps of the value functions."""
    batch_size: Annotated[int, Positive] = 256
    """Examples in each step of the value functions."""
    lr: Annotated[float, Positive] = 3e-3
    """Peak learning rate of the value functions, with a short warm-up and a cosine decay to 0."""
    hidden: tuple[Annotated[int, Positive], ...] = (128, 128)
    """Widths of each value function's hidden layers."""
    folds: Annotated[int, TwoOrMore] = 4
    """Cross-validation folds. Each value function scores the episodes that it did not train on."""


@dataclass
class AdvantageConfig(AlgoConfig):
    use: Literal["weight", "condition"] = "weight"
    """Weight the BC loss by the advantage (AWR), or condition the policy on it (RECAP)."""
    temperature: Annotated[float, Positive] = 0.5
    """AWR's temperature, in standard deviations of the advantages: weight = exp(A / this)."""
    max_weight: Annotated[float, Positive] = 100.0
    """Cap on AWR's weights. An action with zero advantage has a weight of 1."""
    positive: Annotated[float, Bound(lambda x: 0 < x < 1, "between 0 and 1")] = 0.3
    """RECAP: fraction of each task's actions labelled positive, besides all interventions."""
    gamma: Annotated[float, Fraction] = 0.98
    """Discount factor, per action."""
    gae_lambda: Annotated[float, Fraction] = 0.0
    """GAE's lambda for each action chunk: 1 is the Monte Carlo return, and 0 the TD error."""
    values: ValuesConfig = field(default_factory=ValuesConfig)
    steps: Annotated[int, Positive] = 4000
    """Fine-tuning steps in each round, with `imitation.lr` and `imitation.batch_size`."""
    more_rounds: Annotated[int, NonNegative] = 0
    """Extra rounds, each of which rolls out in the simulator and trains again on all the data."""
    episodes: Annotated[int, Positive] = 300
    """Episodes rolled out in each extra round, with exploration noise."""

    @property
    def rounds(self) -> int:
        return 1 + self.more_rounds
