"""The settings of the off-policy loop. Each method is a set of values for them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat
from math import inf
from typing import Annotated

from algos.config import AlgoConfig
from vla.agents.agent import AgentConfig
from vla.agents.residual import ResidualConfig
from vla.config import Bound, Fraction, NonNegative, Positive, TwoOrMore
from vla.errors import HoneError

WINDOW = 20
"""The latest episodes, over which the rates of practice are taken."""


@dataclass
class CriticsConfig:
    count: Annotated[int, NonNegative] = 4
    """Of the ensemble. With none there is no RL, and only `bc_coef` teaches."""
    target_subset: Annotated[int, Positive] = 1
    """A target is the least of this many members, drawn at random."""
    hidden: tuple[Annotated[int, Positive], ...] = (128, 128)
    """The widths of each member's layers."""
    lr: Annotated[float, Positive] = 1e-3
    """Also for the encoder and the gripper's critic."""
    polyak: Annotated[float, Fraction] = 0.05
    """The share of the way that the targets' weights follow at each update."""
    low: float | None = 0.0
    """Targets are cut to it. Left at 0, it falls as far as the rewards seen so far can add up."""
    high: float | None = 1.0
    """The same from above. Left at 1, it rises. Any other value holds, and null is no bound."""

    def __post_init__(self) -> None:
        if 0 < self.count < self.target_subset:
            raise HoneError(
                f"target_subset ({self.target_subset}) cannot be more than count ({self.count})."
            )
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise HoneError("low must be below high. Either may be null.")

    @property
    def span(self) -> tuple[float, float]:
        return -inf if self.low is None else self.low, inf if self.high is None else self.high

    @property
    def widest(self) -> tuple[float, float]:
        """How far `span` may follow the rewards: only bounds that were changed hold it back."""
        (low, high), usual = self.span, CriticsConfig()
        return -inf if low == usual.low else low, inf if high == usual.high else high


@dataclass
class OffPolicyConfig(AlgoConfig):
    agent: AgentConfig = field(default_factory=ResidualConfig)
    episodes: Annotated[int, NonNegative] = 250
    """To practise for, one at a time. Warm-up is among them."""
    minutes: Annotated[float | None, Positive] = None
    """No episode is begun that could end after this many robot minutes."""
    reset_seconds: Annotated[float, NonNegative] = 5.0
    """What a reset counts for in robot minutes."""
    warmup: Annotated[int, NonNegative] = 10
    """Episodes in which the agent follows no critic yet."""
    offline_updates: Annotated[int, NonNegative] = 0
    """On the demonstrations alone, before the first episode."""

    utd_ratio: Annotated[float, Positive] = 1.0
    """For each decision that is stored: the update-to-data ratio."""
    actor_every: Annotated[int, Positive] = 1
    """The agent learns at one update in this many."""
    batch_size: Annotated[int, TwoOrMore] = 128
    """Transitions in an update."""
    demo_ratio: Annotated[float, Fraction] = 0.5
    """The share of each batch that is from the demonstrations and the takeovers."""
    keep_successes: bool = False
    """Count the agent's own successful episodes among those too."""
    gamma: Annotated[float, Fraction] = 0.95
    """The discount for one action."""
    n_step: Annotated[int, Positive] = 2
    """Decisions whose rewards a target sums, before it trusts the critics."""
    bootstrap_terminal: bool = False
    """Bootstrap at every ending, so that not even an episode's end tells of its success."""
    critics: CriticsConfig = field(default_factory=CriticsConfig)
    lr: Annotated[float, Positive] = 3e-4
    """The agent's rate."""
    actor_ema: Annotated[float, Fraction] = 0.01
    """The share of the way that the acting weights follow the agent's at each of its updates."""
    target_entropy: float | None = None
    """The entropy to hold for each dimension, as in SAC. Otherwise the noise stays `agent.std`."""
    temperature: Annotated[float, Positive] = 0.01
    """The weight that the entropy starts with."""
    residual_l2: Annotated[float, NonNegative] = 0.15
    """The weight of a pull towards what an untrained agent does: for a residual, the base."""
    bc_coef: Annotated[float, NonNegative] = 0.0
    """The weight of imitating the demonstrations and the takeovers."""
    gripper_penalty: Annotated[float, NonNegative] = 0.02
    """What a discrete gripper's critic is charged for each change of its command."""
    jitter: Annotated[float, NonNegative] = 0.0
    """Noise on the features in learning, which does for frozen ones what shifts do for frames."""
    shift: Annotated[float, Fraction] = 0.04
    """A trained encoder's frames are moved at random, by up to this share of their side."""

    revisit: Annotated[float, Fraction] = 0.0
    """The chance of returning to a start from which the policy has failed or needed help."""
    lag: Annotated[int, NonNegative] = 1
    """Episodes by which the acting weights may trail. From 1, learning overlaps acting."""
    wait: bool = True
    """Wait between episodes for a learner that trails further. A run can then be repeated."""
    stall_seconds: Annotated[float, Positive] = 1800.0
    """A learner that takes longer over one episode's updates is taken for dead."""
    evaluate_every: Annotated[int | None, Positive] = 25
    """Episodes between evaluations on the held-out starts, which nothing learns from."""
    record: bool = True
    """Keep each episode with its frames, as a dataset in the run's folder `practice`."""

    expectile: Annotated[float | None, Bound(lambda x: 0 < x < 1, "between 0 and 1")] = None
    """IQL: a state is worth this expectile of its recorded actions' values, and no others count."""
    iql_beta: Annotated[float, Positive] = 30.0
    """IQL imitates an action by the weight exp(iql_beta x advantage), up to 20."""
    cql_alpha: Annotated[float, NonNegative] = 0.0
    """Cal-QL: the weight of lowering the values of actions that are not in the data."""
    simulated: Annotated[float, Bound(lambda x: 0 <= x <= 0.75, "from 0 to 0.75")] = 0.25
    """The share of each batch that is from a twin, if `seeding.twin` has given some."""
    h2o_beta: Annotated[float, NonNegative] = 0.01
    """H2O: the weight of lowering the values of a twin's transitions that the robot's belie."""

    def __post_init__(self) -> None:
        if not self.critics.count and not (self.bc_coef and self.demo_ratio):
            raise HoneError(
                "With no critics, nothing would learn. Set bc_coef and demo_ratio above 0."
            )
        if self.offline and not self.critics.count:
            raise HoneError("expectile and cql_alpha are for critics. Set critics.count.")
        if not self.agent.chooses_actions and (self.bc_coef or self.offline_updates):
            raise HoneError(
                "Nobody demonstrates this agent's choices. Set bc_coef and offline_updates to 0."
            )

    @property
    def offline(self) -> bool:
        """Whether it is made to learn from a dataset's failures too."""
        return bool(self.expectile or self.cql_alpha)

    @property
    def shape_of_critics(self) -> list[int]:
        """What must be the same for their weights to fit."""
        return [self.critics.count, *self.critics.hidden, int(bool(self.expectile))]

    @property
    def rounds(self) -> int:
        return self.episodes

    def robot_minutes(self, lengths: Iterable[int], hz: float) -> float:
        """What episodes of these `lengths` take, with their resets."""
        return sum(steps / hz + self.reset_seconds for steps in lengths) / 60

    def unreachable_return(
        self, rewards: Iterable[float], steps: Iterable[int] | None = None
    ) -> str | None:
        """What to say of an episode's `rewards`, if its returns lie where targets are cut off.

        Each reward is for one action, unless `steps` gives their numbers.
        """
        (low, high), total = self.critics.widest, 0.0
        paid = zip(rewards, repeat(1) if steps is None else steps, strict=False)
        for reward, count in reversed([*paid]):
            total = reward + self.gamma**count * total
            if self.critics.count and not low - 1e-4 <= total <= high + 1e-4:
                return (
                    f"An episode has a return of {total:.3g}, and the critics are held from "
                    f"{low:g} to {high:g}, so they cannot learn it. Set algo.critics.low and "
                    "algo.critics.high to suit the reward, or leave them to follow it."
                )
        return None
