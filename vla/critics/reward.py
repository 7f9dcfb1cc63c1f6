"""The RewardModel contract, and the default: the environment's own reward."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vla.data.episode import Episode
from vla.errors import HoneError
from vla.policy import Policy
from vla.spec import Spec


@dataclass(frozen=True)
class Judgement:
    """A reward model's output for one episode of T actions."""

    rewards: NDArray[np.float32]
    """[T]: the reward for each action."""
    progress: NDArray[np.float32] | None = None
    """[T]: how far along the task is after each action, from 0 to 1."""
    done: NDArray[np.float32] | None = None
    """[T]: the probability that the task is done after each action."""
    done_at: int | None = None
    """The number of actions after which it first finds the task done, if it does."""
    ends: bool = False
    """Whether the episode ends at `done_at` (or times out, if None), whatever the Env said."""
    unreadable: int = 0
    """The number of frames that were left out because a model's reply could not be parsed."""
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    """For a critic that the RL learner trains: arrays with a row for each frame."""

    @property
    def score(self) -> float:
        """The progress at its end, or NaN."""
        if self.progress is None or not len(self.progress):
            return np.nan
        return float(self.progress[self.done_at - 1 if self.ends and self.done_at else -1])

    @property
    def said_done(self) -> float:
        """1 if it predicted done and 0 if not, or NaN if it has no done classifier."""
        return np.nan if self.done is None else float(self.done_at is not None)

    def ended(self, episode: Episode) -> Episode:
        """`episode` with these rewards, cut at `done_at` if this reward model ends episodes."""
        if not self.ends:
            return replace(episode, rewards=self.rewards)
        end, frames = self.done_at or len(episode), episode.frame_steps
        kept = frames <= end
        return replace(
            episode,
            actions=episode.actions[:end],
            states=episode.states[: end + 1],
            frames={name: x[kept] for name, x in episode.frames.items()},
            frame_steps=frames[kept],
            sources=episode.sources[:end],
            rewards=self.rewards[:end],
            ending="terminated" if self.done_at else "truncated",
            extras={
                name: x[kept] if len(x) == len(frames) != len(episode) else x[:end]
                for name, x in episode.extras.items()
            },
        )


class RewardModel(ABC):
    """It runs before advantages, group filtering and replay insertion. It never decides success."""

    needs_frames: bool = False
    """Whether episodes must come with the frames that the policy saw, and the last."""
    frames_every: int | None = None
    """If set, it needs a frame every this many steps, whatever the policy saw."""

    @abstractmethod
    def __call__(self, episodes: Sequence[Episode]) -> list[Judgement]: ...

    def share(self, policy: Policy) -> None:  # noqa: B027
        """It runs beside `policy`, and may use those of its frozen weights that equal its own."""


@dataclass
class RewardConfig(ABC):
    """The settings of a reward. A subclass is what `reward._target_` names."""

    @abstractmethod
    def build(self, spec: Spec) -> RewardModel: ...

    @property
    def ends_episodes(self) -> bool:
        """Whether its Judgements end episodes. The Env then continues after a success."""
        return False

    def fetch(self) -> list[str]:
        """As `PolicyConfig.fetch`."""
        return []


@dataclass
class EnvReward(RewardConfig, RewardModel):
    """The environment's reward: on our own tasks, 1 for success and otherwise 0."""

    scale: float = 1.0
    """Factor that the environment's reward is multiplied by."""

    def build(self, spec: Spec) -> RewardModel:
        return self

    def __call__(self, episodes: Sequence[Episode]) -> list[Judgement]:
        given = [episode.rewards for episode in episodes if episode.rewards is not None]
        if len(given) < len(episodes):
            raise HoneError("Some episodes have no rewards of their own. Choose a reward model.")
        return [Judgement(np.float32(self.scale) * rewards) for rewards in given]
