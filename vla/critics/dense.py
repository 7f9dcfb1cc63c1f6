"""Turns a reward critic into a reward: shaping from its progress, and optionally the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from vla.config import Bound, Fraction, NonNegative, Positive
from vla.critics.critic import Assessment, Clip, Critic, CriticConfig
from vla.critics.reward import EnvReward, Judgement, RewardConfig, RewardModel
from vla.critics.trained import Trained
from vla.data.episode import Episode
from vla.errors import HoneError, suggest
from vla.policy import Policy
from vla.spec import Spec

Vector = NDArray[np.float32]


@dataclass
class CriticReward(RewardConfig):
    critic: CriticConfig = field(default_factory=Trained)
    """The reward critic that scores the frames."""
    outcome: Literal["env", "critic"] = "env"
    """Source of the task reward. The critic gives 1 when it predicts done, and ends the episode."""
    shaping: Literal["potential", "level", "none"] = "potential"
    """Reward the change in progress (potential-based), or the progress itself at every step."""
    weight: Annotated[float, NonNegative] = 0.5
    """Shaping coefficient. If below 1 with potential, no failure earns as much as a success."""
    gamma: Annotated[float | None, Fraction] = None
    """Discount factor in potential-based shaping. By default, the RL algorithm's."""
    every: Annotated[int, Positive] = 4
    """Control steps between the frames that are scored. The last frame is scored too."""
    threshold: Annotated[float | None, Bound(lambda x: 0 < x < 1, "between 0 and 1")] = None
    """The done probability from which a task counts as done. By default, the critic's own."""
    patience: Annotated[int, Positive] = 1
    """Consecutive scored frames that must reach the threshold for the task to count as done."""

    @property
    def ends_episodes(self) -> bool:
        return self.outcome == "critic"

    def build(self, spec: Spec) -> "ShapedReward":
        model = ShapedReward(self, spec)
        if not (isinstance(self.critic, Trained) and self.critic.pending):
            model.critic  # noqa: B018  # Bad settings show before any training.
        return model

    def fetch(self) -> list[str]:
        return self.critic.fetch()


class ShapedReward(RewardModel):
    needs_frames = True

    def __init__(self, config: CriticReward, spec: Spec) -> None:
        self._config, self.frames_every = config, config.every
        self._cameras = [camera.name for camera in spec.cameras]
        if not self._cameras:
            raise HoneError("A critic needs images, and there is no camera. Add one.")

    @cached_property
    def critic(self) -> Critic:
        critic = self._config.critic.build()
        for camera in critic.cameras:
            if camera.name not in self._cameras:
                raise HoneError(
                    f"The critic needs the camera {camera.name!r}, and there is none of that name. "
                    f"{suggest(camera.name, self._cameras)}"
                )
        if self._config.ends_episodes and critic.threshold is None:
            raise HoneError("That critic does not say when a task is done. Set outcome=env.")
        return critic

    def share(self, policy: Policy) -> None:
        self.critic.share(policy)

    def __call__(self, episodes: Sequence[Episode]) -> list[Judgement]:
        seen = [Clip.of(episode, self._config.every) for episode in episodes]
        found = self.critic([clip for clip, _ in seen])
        config = replace(self._config, threshold=self._config.threshold or self.critic.threshold)
        return [
            shape_rewards(episode, steps, assessment, config)
            for episode, (_, steps), assessment in zip(episodes, seen, found, strict=True)
        ]


def shape_rewards(
    episode: Episode, steps: NDArray[np.int64], found: Assessment, config: CriticReward
) -> Judgement:
    """`found` is of the frames at `steps`. Each value holds until the next one that was parsed."""
    count, readable = len(episode), found.readable
    unreadable = int((~readable).sum())
    if not readable.any():  # If there is no other reward, NaN leaves the episode out.
        nothing = np.full(count, np.nan, np.float32)
        rewards = nothing if config.ends_episodes else _env_rewards(episode)
        return Judgement(rewards, unreadable=unreadable)
    steps = steps[readable]
    latest = (np.searchsorted(steps, np.arange(count + 1), "right") - 1).clip(0)
    progress, done, done_at = found.progress[readable].clip(0, 1)[latest], None, None
    if found.done is not None:
        done = found.done[readable][latest[1:]]
    if found.done is not None and config.threshold:
        above = (found.done[readable] >= config.threshold) & (steps > 0)
        runs = np.convolve(above, np.ones(config.patience))[: len(steps)]
        if len(hits := steps[runs >= config.patience]):
            # If the last observation is unknown, the last frame stands for the last action too.
            done_at = count if hits[0] == len(episode.states) - 1 else int(hits[0])

    if config.ends_episodes:
        end, terminal = done_at or count, done_at is not None
        rewards = np.zeros(count, np.float32)
        rewards[end - 1] = terminal
    else:
        end, terminal, rewards = count, episode.ending == "terminated", _env_rewards(episode)
    if config.shaping == "potential":
        gamma = 1.0 if config.gamma is None else config.gamma
        rewards[:end] += config.weight * shaping(progress[: end + 1], gamma, terminal=terminal)
    elif config.shaping == "level":
        rewards[:end] += config.weight * progress[1 : end + 1]
    return Judgement(rewards, progress[1:], done, done_at, config.ends_episodes, unreadable)


def shaping(potential: Vector, gamma: float, *, terminal: bool) -> Vector:
    """Potential-based shaping, [T] from [T + 1]. Its discounted sum depends only on the ends."""
    following = potential[1:].copy()
    following[-1] *= not terminal
    return np.float32(gamma) * following - potential[:-1]


def _env_rewards(episode: Episode) -> Vector:
    return EnvReward()([episode])[0].rewards
