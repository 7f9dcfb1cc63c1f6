"""ERA's rewards for a planner's turns: for success, for each sub-goal, and for a failed turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vla.critics.reward import Judgement, RewardConfig, RewardModel
from vla.data.episode import Episode
from vla.spec import Spec


@dataclass
class TurnRewards:
    success: float = 3.0
    """Reward for completing the task."""
    subgoal: float = 1.0
    """Reward for each stage, the first time that it is completed."""
    failure: float = -0.5
    """Reward for a turn whose sub-task was not due at any step of it, or of the turn before: the
    hand has yet to rise from what it has put down."""


@dataclass
class PlannerReward(RewardConfig, RewardModel):
    """It reads the stages that the simulator counted. The planner never does."""

    rewards: TurnRewards
    plans: Mapping[str, Sequence[str]]
    """Each task's sub-tasks, by its name."""
    turn: int
    """The steps of one turn."""

    def build(self, spec: Spec) -> RewardModel:
        return self

    def __call__(self, episodes: Sequence[Episode]) -> list[Judgement]:
        return list(map(self._score, episodes))

    def _score(self, episode: Episode) -> Judgement:
        plan, steps = self.plans[episode.task], len(episode)
        stage = episode.extras["stage"]
        stage = np.append(stage, len(plan) if episode.success else stage[-1])
        rewards = self.rewards.subgoal * np.diff(np.maximum.accumulate(stage)).astype(np.float32)
        rewards[-1] += self.rewards.success * bool(episode.success)
        turns = range(0, steps, self.turn)
        for first, given in zip(turns, episode.subtasks_at(turns), strict=True):
            due = stage[max(first - self.turn, 0) : first + self.turn + 1].clip(max=len(plan) - 1)
            rewards[first] += self.rewards.failure * all(plan[n] != given for n in due)
        return Judgement(rewards)
