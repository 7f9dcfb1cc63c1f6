"""Exploring rollouts, on a robot or in a batch of envs, as episodes for the replay buffer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from algos.ahead import InferenceConfig, paced_actor
from algos.off_policy.replay import Columns, EpisodeEntry
from algos.off_policy.rows import as_demonstration, entry_of, recorded_rows, rows_of
from algos.operators.operator import InterventionWrapper, Operator
from algos.rollout.collector import score_episodes
from algos.rollout.episodes import Frames, Keep, roll_out
from algos.tracking.clock import Clock
from sims.env import Env, HasOperator
from vla.agents.adapted import Adapted
from vla.critics.reward import Judgement, RewardModel
from vla.data.episode import Episode
from vla.data.start import Start
from vla.policy import Tensors


@dataclass(frozen=True)
class Collected:
    episode: Episode
    entry: EpisodeEntry
    columns: Columns


class EpisodeSource(Protocol):
    """An `OffPolicyCollector`, or several on Ray."""

    def set_weights(self, weights: Tensors, version: int) -> None: ...

    def collect(
        self, starts: Sequence[Start], spent: int = 0, limit: int | None = None
    ) -> list[Collected]: ...


class OffPolicyCollector:
    def __init__(
        self,
        env: Env,
        policy: Adapted,
        reward: RewardModel,
        operator: Operator | None,
        clock: Clock,
        inference: InferenceConfig | None = None,
        frames: Frames = "all",
    ) -> None:
        """`frames` are those that an episode keeps, for the reward model and for recording."""
        self._keep = Keep(True, "always", frames, features=False)
        self._env, self._policy, self._reward, self._operator = env, policy, reward, operator
        self._actor = paced_actor(policy, env, inference or InferenceConfig(), explore=True)
        self._clock = clock
        self._version = 0

    def set_weights(self, weights: Tensors, version: int) -> None:
        """Only between episodes, so that an episode has one policy."""
        self._policy.agent.load_weights(weights)
        self._version = version

    def collect(
        self, starts: Sequence[Start], spent: int = 0, limit: int | None = None
    ) -> list[Collected]:
        """`spent` counts the steps of intervention so far. With an operator there is one start,
        and no `limit` on its steps."""
        attended = self._operator or isinstance(self._env, HasOperator)
        watched = InterventionWrapper(self._actor, self._operator, spent) if attended else None
        keep = self._keep if attended else replace(self._keep, steps=limit)
        rollout = roll_out(self._env, watched or self._actor, starts, keep, clock=self._clock)
        episodes = [replace(one, policy_version=self._version) for one in rollout.episodes()]
        if watched:
            episodes = [replace(episodes[0], sources=np.array(watched.sources, np.uint8))]
        faults, decisions = rollout.outcome["fault"].tolist(), rollout.decisions
        assert decisions is not None
        with self._clock("reward"):
            sound = [one for one, fault in zip(episodes, faults, strict=True) if not fault]
            scores = iter(score_episodes(sound, self._reward) if sound else ())
        collected = []
        for number, (episode, fault) in enumerate(zip(episodes, faults, strict=True)):
            columns: Columns = {}
            entry = entry_of(episode, is_demo=False, fault=True)
            if not fault:
                own, scored = decisions[(decisions.episode == number).nonzero()[:, 0]], next(scores)
                row, steps = own.columns["trace"], own.step.cpu().numpy()
                if self._policy.agent.privileged_norm:
                    row["privileged"] = own.columns["seen"]["privileged"]
                ended, more = scored.ended(episode), scored.columns
                columns = rows_of(self._policy, ended, row, steps, is_demo=False, by_frame=more)
                entry = _scored_entry(episode, scored, is_demo=False, fault=not columns)
            collected.append(Collected(episode, entry, columns))
        return collected


def demonstration(
    policy: Adapted, episode: Episode, reward: RewardModel
) -> tuple[EpisodeEntry, Columns]:
    """The policy is given its observations, as if it had been there."""
    episode = as_demonstration(episode)
    (scored,) = score_episodes([episode], reward)
    ended, (row, steps) = scored.ended(episode), recorded_rows(policy, episode)
    columns = rows_of(policy, ended, row, steps, is_demo=True, by_frame=scored.columns)
    return _scored_entry(episode, scored, is_demo=True, fault=not columns), columns


def _scored_entry(
    episode: Episode, scored: Judgement, *, is_demo: bool, fault: bool
) -> EpisodeEntry:
    ended = replace(episode, ending=scored.ended(episode).ending)
    entry = entry_of(ended, is_demo=is_demo, fault=fault)
    if scored.progress is None and not scored.unreadable:
        return entry
    score, done = (None if np.isnan(x) else x for x in (scored.score, scored.said_done))
    return replace(entry, critic=(score, done, scored.unreadable))
