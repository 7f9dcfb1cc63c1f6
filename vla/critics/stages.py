"""A progress critic that knows stages, and learns during RL from the run's own episodes.

It has two halves. Wherever episodes are scored, a frozen encoder turns their frames into features.
The RL learner holds `StageNetwork`, trains it on those, and adds its progress to the rewards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from vla.config import Fraction, NonNegative, Positive
from vla.critics.critic import Clip
from vla.critics.encoders import EncoderConfig, PolicyFeatures
from vla.critics.reward import EnvReward, Judgement, RewardConfig, RewardModel
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.layers import mlp
from vla.policy import Policy
from vla.spec import Spec
from vla.transforms import Standardize

MOST_STAGES = 32
"""Any later stage counts as the last of these."""
UNLABELLED = -1
"""The stage of each frame of an episode that has no stage labels."""
_LOG_RANGE = 8.0
"""Progress within a stage is 0 where the network predicts exp(-this) or less."""


@dataclass
class StageReward(RewardConfig):
    encoder: EncoderConfig = field(default_factory=PolicyFeatures)
    """The frozen model whose features of each frame the critic reads. The policy's own also sees
    the robot's state, as the policy does. None sees the simulator's."""
    demonstrations: Annotated[int, NonNegative] = 50
    """The most demonstrations that the critic learns from too: those of `src`, or else the scripted
    expert's `imitation.demos_per_task`. In off-policy RL, those of the replay buffer."""
    weight: Annotated[float, NonNegative] = 2.0
    """The Env's reward gets this times the change in progress, which runs from 0 to 1."""
    within: Annotated[float, Fraction] = 1.0
    """Weight of the progress within a stage, against that of a whole stage."""
    labelled: bool = True
    """Take a frame's stage from its label if it has one, as DEMO3 does, and not from its images."""
    width: Annotated[int, Positive] = 128
    """Width of the critic's hidden layers."""
    updates: Annotated[float, Positive] = 1.0
    """Gradient steps of the critic for each episode of the run."""
    first_updates: Annotated[int, NonNegative] = 200
    """Further gradient steps on the first episodes, before the critic gives any reward."""
    batch_size: Annotated[int, Positive] = 128
    """Frames per gradient step, shared evenly among each stage's failed, completed and successful
    attempts."""
    lr: Annotated[float, Positive] = 2e-3
    """Learning rate of the critic. It is constant."""
    window: Annotated[int, Positive] = 4000
    """The critic trains on this many of the latest frames of each stage's completed attempts, and
    as many of its failed ones. So the completions of a stage that is rarely reached are kept."""

    def build(self, spec: Spec) -> "StageFeatures":
        if not spec.cameras:
            raise HoneError("A critic needs images, and there is no camera. Add one.")
        return StageFeatures(self, spec)

    def fetch(self) -> list[str]:
        return self.encoder.fetch()


class StageFeatures(RewardModel):
    """The Env's rewards, with what the learner's critic needs of each frame."""

    needs_frames = True

    def __init__(self, config: StageReward, spec: Spec) -> None:
        self._encoder = config.encoder.build(spec)

    def share(self, policy: Policy) -> None:
        self._encoder.share(policy)

    def __call__(self, episodes: Sequence[Episode]) -> list[Judgement]:
        pairs = zip(EnvReward()(episodes), self.columns(episodes), strict=True)
        return [replace(judgement, columns=columns) for judgement, columns in pairs]

    def columns(self, episodes: Sequence[Episode]) -> list[dict[str, NDArray[Any]]]:
        """Each frame's features and stage label."""
        states = np.concatenate([episode.states[episode.frame_steps] for episode in episodes])
        features = self._encoder.frames([Clip.of(episode)[0] for episode in episodes], states)
        return [
            {"stage_features": own, "stage": stage_labels(episode)}
            for own, episode in zip(features, episodes, strict=True)
        ]


def stage_labels(episode: Episode) -> NDArray[np.int64]:
    """[F]: the stages completed at each frame, by `extras["stage"]` or else by the sub-tasks."""
    steps = episode.frame_steps
    if (given := episode.extras.get("stage")) is None:
        if not (told := episode.by_subtask()).instruction_changes:
            return np.full(len(steps), UNLABELLED)
        order = [*dict.fromkeys(told.instructions_at([0, *dict(told.instruction_changes)]))]
        given = np.array([order.index(text) for text in told.instructions_at(steps)])
    elif not _counts(given) or len(given) not in (len(episode), len(steps)):
        raise HoneError(
            'An episode\'s extra "stage" must count the stages completed: one whole number from 0 '
            "for each step. Rename the column if it means something else."
        )
    elif len(given) == len(episode):
        given = given[steps.clip(max=len(given) - 1)]  # Each is of the moment before its action.
    return given.reshape(-1).astype(np.int64).clip(max=MOST_STAGES - 1)


def _counts(column: NDArray[Any]) -> bool:
    is_numbers = column.dtype.kind in "biuf" and column.size == len(column)
    return is_numbers and bool(((column >= 0) & (column % 1 == 0)).all())


class StageNetwork(nn.Module):
    def __init__(self, features: int, config: StageReward) -> None:
        super().__init__()
        self._config, self.norm = config, Standardize(features)
        self.layers = mlp(features, (config.width,) * 2, 2 * MOST_STAGES, last_gain=0.1)
        self.attempts = nn.Buffer(torch.zeros(MOST_STAGES, 3, dtype=torch.bool))
        """For each stage, whether it has seen a failed, a completed and a successful attempt."""

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [B, stages] each: of being in that stage, and of the progress within it."""
        stage, within = self.layers(self.norm(features)).chunk(2, -1)
        return stage.masked_fill(~self.attempts.any(1), -1e4), within

    def progress(self, features: Tensor, labels: Tensor) -> Tensor:
        """[B], from 0 to 1: the stage and the progress within it, over the stages seen so far.

        Within a stage that has never been completed there is none. It is on a log scale, which
        keeps a slope far from any completed attempt, where a weak policy spends its time.
        """
        stage, within = self(features)
        numbers = torch.arange(MOST_STAGES, device=features.device)
        count = (numbers * self.attempts.any(1)).max() + 1
        known = (labels[:, None] != UNLABELLED) & self._config.labelled
        shares = torch.where(
            known, labels[:, None].clamp(max=count - 1) == numbers, stage.softmax(1)
        )
        within = (1 + functional.logsigmoid(within) / _LOG_RANGE).clamp(min=0)
        within = self._config.within * within * self.attempts[:, 1:].any(1)
        return (shares * (numbers + within)).sum(1) / count
