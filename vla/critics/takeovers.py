"""RLIF (arXiv 2311.12996): the only reward is a penalty for each intervention."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from vla.config import Positive
from vla.critics.reward import Judgement, RewardConfig, RewardModel
from vla.data.episode import Episode, Source
from vla.spec import Spec


@dataclass
class TakeoverReward(RewardConfig, RewardModel):
    penalty: Annotated[float, Positive] = 1.0
    """Penalty on the policy's last action before each intervention. Every other reward is 0."""

    def build(self, spec: Spec) -> RewardModel:
        return self

    def __call__(self, episodes: Sequence[Episode]) -> list[Judgement]:
        judgements = []
        for episode in episodes:
            rewards, sources = np.zeros(len(episode), np.float32), episode.sources
            blamed = (sources[:-1] == Source.POLICY) & (sources[1:] == Source.OPERATOR)
            rewards[:-1][blamed] = -self.penalty
            judgements.append(Judgement(rewards))
        return judgements
