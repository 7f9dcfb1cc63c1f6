"""Rollouts on one robot: an episode at a time, turned into rows for the replay buffer."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from algos.ahead import InferenceConfig, paced_actor
from algos.off_policy.replay import Columns, EpisodeEntry
from algos.operators.operator import InterventionWrapper, Operator
from algos.rollout.actors import actor_for
from algos.rollout.collector import score_episodes
from algos.rollout.episodes import Frames, Keep, roll_out
from algos.tracking.clock import Clock
from sims.env import Env
from vla.agents.adapted import Adapted
from vla.critics.reward import RewardModel
from vla.critics.success_labels import may_have_failed
from vla.data.episode import Ending, Episode, Source
from vla.data.start import Start
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import Tensors, join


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
        self._keep = Keep(False, "always", frames)
        self._env, self._policy, self._reward, self._operator = env, policy, reward, operator
        self._actor = paced_actor(policy, env, inference or InferenceConfig(), explore=True)
        self._clock = clock
        self._version = 0

    def set_weights(self, weights: Tensors, version: int) -> None:
        """Only between episodes, so that an episode has one policy."""
        self._policy.agent.load_weights(weights)
        self._version = version

    def collect(self, start: Start, spent: int) -> tuple[Episode, EpisodeEntry, Columns]:
        """`spent` counts the steps of intervention so far."""
        actor = InterventionWrapper(self._actor, self._operator, spent)
        rollout = roll_out(self._env, actor, [start], self._keep, clock=self._clock)
        sources = np.array(actor.sources, np.uint8)
        episode = replace(rollout.episodes()[0], sources=sources, policy_version=self._version)
        if rollout.outcome["fault"][0]:
            return episode, entry_of(episode, is_demo=False, fault=True), {}
        return episode, *self._with_rewards(episode, actor, is_demo=False)

    def demonstration(self, episode: Episode) -> tuple[EpisodeEntry, Columns]:
        """The policy is given each of its observations in turn, as if it had been there."""
        episode, device = as_demonstration(episode), self._env.device
        actor = InterventionWrapper(actor_for(self._policy, self._env, explore=True), None, 0)
        first = torch.tensor([0], device=device)
        actor.begin(first, [episode.start or Start("", 0)])
        for step, state in enumerate(torch.tensor(episode.states)):
            images = {
                name: torch.tensor(column[step][None]) for name, column in episode.frames.items()
            }
            observation = Observation(images, state[None], episode.instructions_at([step]))
            actor.decide(first, observation.to(device))
            actor.take(1)
        return self._with_rewards(episode, actor, is_demo=True)

    def _with_rewards(
        self, episode: Episode, actor: InterventionWrapper, *, is_demo: bool
    ) -> tuple[EpisodeEntry, Columns]:
        with self._clock("reward"):
            (scored,) = score_episodes([episode], self._reward)
        kept, steps = scored.ended(episode), np.array([step for step, _ in actor.traces])
        steps = np.append(steps[steps < len(kept)], len(kept))
        row = join([trace for _, trace in actor.traces[: len(steps)]])
        columns = rows_of(
            self._policy, kept, row, steps, scored.rewards[: len(kept)], is_demo=is_demo
        )
        entry = entry_of(replace(episode, ending=kept.ending), is_demo=is_demo, fault=not columns)
        if scored.progress is not None or scored.unreadable:
            score, done = (None if np.isnan(x) else x for x in (scored.score, scored.said_done))
            entry = replace(entry, critic=(score, done, scored.unreadable))
        return entry, columns


def rows_of(
    policy: Adapted,
    episode: Episode,
    row: Tensors,
    steps: NDArray[np.int64],
    rewards: NDArray[np.float32],
    *,
    is_demo: bool,
) -> Columns:
    """A row for each of `steps`, of which the last is the end. It is empty if any is not finite."""
    acted, executed = steps[:-1], torch.tensor(episode.actions[steps.clip(max=len(episode) - 1)])
    row = row | {"choice": policy.chosen(row, executed.to(policy.device))}
    columns = {
        name: (column.half() if column.dtype == torch.bfloat16 else column).cpu().numpy()
        for name, column in row.items()
    }
    columns |= {
        "reward": row_rewards(rewards, acted),
        "steps": np.append(np.diff(steps), 0).astype(np.int32),
        "guided": np.append(is_demo | (episode.sources[acted] == Source.OPERATOR), False),
    }
    return columns if all(np.isfinite(column).all() for column in columns.values()) else {}


def row_rewards(rewards: NDArray[np.float32], acted: NDArray[np.int64]) -> NDArray[np.float32]:
    """The steps' `rewards`, summed for the decisions at the steps `acted`, and 0 for the end."""
    return np.append(np.add.reduceat(rewards, acted), 0).astype(np.float32)


def entry_of(episode: Episode, *, is_demo: bool, fault: bool) -> EpisodeEntry:
    return EpisodeEntry(
        episode.start,
        demonstration=is_demo,
        steps=len(episode),
        taken_over=int((episode.sources == Source.OPERATOR).sum()),
        success=None if episode.success is None else bool(episode.success),
        terminated=episode.ending == "terminated",
        fault=fault,
        version=episode.policy_version,
    )


def as_demonstration(episode: Episode) -> Episode:
    """A demonstration with all that is unknown filled in, as if it succeeded at its last step.

    One with no success label that is a policy's, or was cut short, is given no success and no end.
    """
    count = len(episode.states) - 1
    if count < 1 or (episode.frames and len(episode.frame_steps) <= count):
        raise HoneError(
            "Off-policy RL needs demonstrations with a frame at every step, and two steps at "
            "least. Record them with `hone collect`, or do without: algo.demo_ratio=0 and no src=."
        )
    rewards, success = np.zeros(count, np.float32), episode.success
    if success is None and not may_have_failed(episode):
        success = True
    assumed: Ending = "truncated" if success is None else "terminated"
    if episode.rewards is None:
        rewards[-1] = bool(success)
    else:  # If the last observation is unknown, so is what the last action led to.
        rewards += episode.rewards[:count]
        rewards[-1] += episode.rewards[count:].sum()
    return replace(
        episode,
        actions=episode.actions[:count],
        sources=episode.sources[:count],
        rewards=rewards,
        ending=assumed if episode.ending == "unknown" else episode.ending,
        success=success,
    )
