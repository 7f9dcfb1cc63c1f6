"""The RewardModel contract, and the default: the environment's own reward."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vla.data.episode import Episode
from vla.errors import HoneError
from vla.spec import Spec


@dataclass(frozen=True)
class Judgement:
    """Of one episode of T actions."""

    rewards: NDArray[np.float32]
    """[T]."""
    progress: NDArray[np.float32] | None = None
    """[T]: how far along the task is after each action, from 0 to 1."""
    done: NDArray[np.float32] | None = None
    """[T]: the probability that the task is done after each action."""


class RewardModel(ABC):
    """It runs before advantages, group filtering and replay insertion. It never decides success."""

    needs_frames: bool = False
    """Whether episodes must come with the frames that the policy saw, and the last."""

    @abstractmethod
    def __call__(self, episodes: Sequence[Episode]) -> list[Judgement]: ...


@dataclass
class RewardConfig(ABC):
    """The settings of a reward. A subclass is what `reward._target_` names."""

    @abstractmethod
    def build(self, spec: Spec) -> RewardModel: ...


@dataclass
class EnvReward(RewardConfig, RewardModel):
    """What the Env paid: on our own tasks, 1 for success and otherwise nothing."""

    scale: float = 1.0
    """What the Env's reward is multiplied by."""

    def build(self, spec: Spec) -> RewardModel:
        return self

    def __call__(self, episodes: Sequence[Episode]) -> list[Judgement]:
        paid = [episode.rewards for episode in episodes if episode.rewards is not None]
        if len(paid) < len(episodes):
            raise HoneError("Some episodes have no rewards of their own. Choose a reward model.")
        return [Judgement(np.float32(self.scale) * rewards) for rewards in paid]
