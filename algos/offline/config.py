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
    """Gradient steps."""
    batch_size: Annotated[int, Positive] = 256
    """Examples in a step."""
    lr: Annotated[float, Positive] = 3e-3
    """The peak of a short warm-up and a cosine decay to zero."""
    hidden: tuple[Annotated[int, Positive], ...] = (128, 128)
    """The widths of a value function's layers."""
    folds: Annotated[int, TwoOrMore] = 4
    """Value functions. Each is kept from a share of the episodes, and judges those."""


@dataclass
class AdvantageConfig(AlgoConfig):
    use: Literal["weight", "condition"] = "weight"
    """Imitate good actions more often; or imitate all, and mark the bad ones as such (RECAP)."""
    temperature: Annotated[float, Positive] = 0.5
    """An action that is better by this many of the advantages' spreads weighs e times as much."""
    max_weight: Annotated[float, Positive] = 100.0
    """The most that an action may weigh, where one of no advantage weighs 1."""
    positive: Annotated[float, Bound(lambda x: 0 < x < 1, "between 0 and 1")] = 0.3
    """In conditioning, the share of each task's actions that is good. Takeovers all are."""
    gamma: Annotated[float, Fraction] = 0.98
    """The discount for one action."""
    gae_lambda: Annotated[float, Fraction] = 0.0
    """For each chunk. At 1 an action is judged by what followed, and at 0 by the values alone."""
    values: ValuesConfig = field(default_factory=ValuesConfig)
    steps: Annotated[int, Positive] = 4000
    """Of fine-tuning, in each round. Its rate and its batch are imitation's."""
    more_rounds: Annotated[int, NonNegative] = 0
    """In each, the policy plays in the simulator, and is trained again on all that there is."""
    episodes: Annotated[int, Positive] = 300
    """That each further round plays, with exploration noise."""

    @property
    def rounds(self) -> int:
        return 1 + self.more_rounds
