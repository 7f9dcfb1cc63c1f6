"""The on-policy collector: rollouts with the learner's weights, scored by the reward model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np
import torch

from algos.feature_cache import FeatureCache
from algos.rollout.actors import Actor
from algos.rollout.batch import Rollout, Steps
from algos.rollout.episodes import Bootstrap, Keep, roll_out
from algos.rollout.recording import Recorder, frames_for
from algos.strategy import assign
from algos.tracking.clock import Clock
from sims.env import Env
from vla.critics.reward import Judgement, RewardModel
from vla.data.episode import Episode
from vla.data.start import Start
from vla.errors import HoneError
from vla.policy import Policy, Tensors, moved

W_contra = TypeVar("W_contra", contravariant=True)
"""Trainable weights as a learner hands them over: the tensors, or where they can be fetched."""


class Collector(Protocol[W_contra]):
    def collect(self, starts: Sequence[Start]) -> Rollout:
        """A whole episode from each start, in order, exploring, and scored by the reward model."""
        ...

    def set_weights(self, weights: W_contra, version: int) -> None:
        """Act with these trainable weights from now on."""
        ...


class LocalCollector:
    """Collects in this process. Its policy may be the learner's own object."""

    def __init__(
        self,
        env: Env,
        policy: Policy,
        reward: RewardModel,
        bootstrap: Bootstrap,
        clock: Clock | None = None,
        cache_bytes: float = math.inf,
        *,
        observations: bool = False,
    ) -> None:
        """`cache_bytes` limits the features of all that is collected with one version.

        With `observations`, decisions keep their frames too.
        """
        self._env, self._reward, self._clock = env, reward, clock or Clock()
        self._actor = Actor(policy, env, explore=True)
        self._cache = FeatureCache(cache_bytes)
        frames = frames_for(reward, policy.chunk)
        self._keep = Keep(True, bootstrap, frames, self._cache, observations=observations)
        self._version = 0

    @torch.no_grad()
    def set_weights(self, weights: Tensors, version: int) -> None:
        assign(self._actor.policy.changing(), weights)
        self._version = version
        self._cache.clear()

    def collect(self, starts: Sequence[Start]) -> Rollout:
        rollout = self._roll_out(starts)
        with self._clock("reward"):
            return with_rewards(replace(rollout, version=self._version), self._reward)

    def _roll_out(self, starts: Sequence[Start]) -> Rollout:
        return roll_out(self._env, self._actor, starts, self._keep, clock=self._clock)


def with_rewards(rollout: Rollout, reward: RewardModel) -> Rollout:
    """With the rewards of `reward`, and without the frames that it may have needed."""
    own, scores = rollout.outcome["rewards"], score_episodes(rollout.episodes(), reward)
    padded = np.zeros(own.shape, np.float32)
    for row, scored in zip(padded, scores, strict=True):
        row[: len(scored.rewards)] = scored.rewards
    if isinstance(reward, Recorder):
        reward.keep(rollout, [scored.rewards for scored in scores])
    columns = {
        "rewards": torch.from_numpy(padded),
        "critic_score": torch.tensor([scored.score for scored in scores]),
        "critic_done": torch.tensor([scored.said_done for scored in scores]),
        "unreadable": torch.tensor([scored.unreadable for scored in scores]),
    }
    outcome = {**rollout.outcome, **moved(columns, own.device), "played": rollout.outcome["length"]}
    rollout = replace(rollout, outcome=outcome, frames=_reward_columns(rollout, scores))
    if any(scored.ends for scored in scores):
        ends = [scored.done_at or 0 for scored in scores]
        return rollout.ended_at(torch.tensor(ends, device=own.device))
    return rollout


def _reward_columns(rollout: Rollout, scores: Sequence[Judgement]) -> Steps | None:
    """Any columns of the Judgements, at each decision and at each episode's end."""
    frames, decisions = rollout.frames, rollout.decisions
    if frames is None or decisions is None or not (scores and scores[0].columns):
        return None
    columns = {
        name: torch.from_numpy(np.concatenate([scored.columns[name] for scored in scores]))
        for name in scores[0].columns
    }
    time = rollout.outcome["states"].shape[1]
    decided = torch.isin(*(steps.episode * time + steps.step for steps in (frames, decisions)))
    ends = frames.step == rollout.outcome["length"][frames.episode]
    return replace(frames, columns={"reward": moved(columns, ends.device)})[decided | ends]


def score_episodes(episodes: Sequence[Episode], reward: RewardModel) -> list[Judgement]:
    scores = reward(episodes)
    if [np.shape(own.rewards) for own in scores] != [(len(episode),) for episode in episodes]:
        raise HoneError(
            f"{type(reward).__name__} must return a Judgement for each episode, "
            "with one reward for each action."
        )
    return scores
