"""The settings under `planner`: how `train-sim` trains a planner over its policy."""

from dataclasses import dataclass, field
from typing import Annotated

from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.losses import Granularity
from algos.planning.rewards import TurnRewards
from algos.supervised.trainer import FitConfig
from vla.config import Fraction, NonNegative, Positive, Tracked
from vla.planning.planner import PlannerConfig


@dataclass
class TaggingConfig(FitConfig):
    steps: Annotated[int, Positive] = 400
    """Gradient steps in which the planner learns to read an instruction as a list of sub-tasks."""
    batch_size: Annotated[int, Positive] = 32
    """Instructions in a gradient step."""
    lr: Annotated[float, Positive] = 3e-3
    """Peak learning rate, with a short warm-up and a cosine decay to zero."""


@dataclass
class PlannerImitation(FitConfig):
    steps: Annotated[int, NonNegative] = 3000
    """Gradient steps in which the planner learns which sub-task is next."""
    lr: Annotated[float, Positive] = 4e-3
    """Peak learning rate, with a short warm-up and a cosine decay to zero."""
    episodes: Annotated[int, Positive] = 800
    """Episodes to imitate, in which a scripted planner instructs the policy."""


@dataclass
class PlannerPPO(OnPolicyConfig):
    iterations: Annotated[int, NonNegative] = 15
    """Iterations of the planner's RL. Each collects rollouts, then updates the planner."""
    episodes: Annotated[int, Positive] = 128
    """Episodes collected in each iteration."""
    lr: Annotated[float, Positive] = 3e-4
    """Peak learning rate of the planner. It decays linearly, and KL control may lower it."""
    ratio: Granularity = "token"
    """With token, each word of a sub-task has its own clipped ratio, as in VL-DAC."""
    gamma: Annotated[float, Fraction] = 0.99
    """Discount factor, per action of the robot."""


@dataclass
class PlannerTraining(Tracked):
    model: PlannerConfig = field(default_factory=PlannerConfig)
    tagging: TaggingConfig = field(default_factory=TaggingConfig)
    imitation: PlannerImitation = field(default_factory=PlannerImitation)
    algo: PlannerPPO = field(default_factory=PlannerPPO)
    rewards: TurnRewards = field(default_factory=TurnRewards)
