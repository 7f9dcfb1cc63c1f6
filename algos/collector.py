"""The collector: a loop's only view of the world."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from algos.actor import Actor
from algos.features import FeatureCache
from algos.play import Bootstrap, Keep, play
from algos.recording import Recorder, frames_for
from algos.rollout import Rollout
from algos.tracking.clock import Clock
from sims.env import Env
from vla.critics.reward import RewardModel
from vla.data.episode import Episode
from vla.data.start import Start
from vla.errors import HoneError
from vla.policy import Policy, Tensors

W_contra = TypeVar("W_contra", contravariant=True)
"""Trainable weights as a learner hands them over: the tensors, or where they can be fetched."""


class Collector(Protocol[W_contra]):
    def collect(self, starts: Sequence[Start]) -> Rollout:
        """A whole episode from each start, in order, exploring, and paid by the reward model."""
        ...

    def set_weights(self, weights: W_contra, version: int) -> None:
        """Act with these trainable weights from now on."""
        ...


class LocalCollector:
    """Plays in this process. Its policy may be the learner's own object."""

    def __init__(
        self,
        env: Env,
        policy: Policy,
        reward: RewardModel,
        bootstrap: Bootstrap,
        clock: Clock | None = None,
        cache_bytes: float = math.inf,
    ) -> None:
        """`cache_bytes` limits the features of all that is collected with one version."""
        self._env, self._reward, self._clock = env, reward, clock or Clock()
        self._actor = Actor(policy, env, explore=True)
        self._cache = FeatureCache(cache_bytes)
        self._keep = Keep(True, bootstrap, frames_for(reward), self._cache)
        self._version = 0

    @torch.no_grad()
    def set_weights(self, weights: Tensors, version: int) -> None:
        for name, parameter in self._actor.policy.trainable().items():
            parameter.copy_(weights[name])
        self._version = version
        self._cache.clear()

    def collect(self, starts: Sequence[Start]) -> Rollout:
        rollout = play(self._env, self._actor, starts, self._keep, clock=self._clock)
        with self._clock("reward"):
            return judged(replace(rollout, version=self._version), self._reward)


def judged(rollout: Rollout, reward: RewardModel) -> Rollout:
    """With the rewards that `reward` pays, and without the frames that it may have needed."""
    own = rollout.outcome["rewards"]
    padded = np.zeros(own.shape, np.float32)
    for row, rewards in zip(padded, every := paid(rollout.episodes(), reward), strict=True):
        row[: len(rewards)] = rewards
    if isinstance(reward, Recorder):
        reward.keep(rollout, every)
    outcome = {**rollout.outcome, "rewards": torch.from_numpy(padded).to(own.device)}
    return replace(rollout, outcome=outcome, frames=None)


def paid(episodes: Sequence[Episode], reward: RewardModel) -> list[NDArray[np.float32]]:
    rewards = [judgement.rewards for judgement in reward(episodes)]
    if [np.shape(own) for own in rewards] != [(len(episode),) for episode in episodes]:
        raise HoneError(
            f"{type(reward).__name__} must return a Judgement for each episode, "
            "with one reward for each action."
        )
    return rewards
