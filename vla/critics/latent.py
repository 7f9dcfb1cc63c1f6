"""SRPO (arXiv 2511.15605): rewards a failure by its latent distance to the batch's successes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Annotated, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from vla.config import IF_SET, Fraction, Positive
from vla.critics.critic import Clip
from vla.critics.encoders import EncoderConfig, PolicyFeatures
from vla.critics.reward import Judgement, RewardConfig, RewardModel
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.policy import Policy
from vla.spec import Spec
from vla.transforms import Standardize

Points = NDArray[np.float64]


@dataclass
class SelfReferential(RewardConfig):
    encoder: EncoderConfig = field(default_factory=PolicyFeatures)
    """The model that embeds each episode."""
    ceiling: Annotated[float, Fraction] = 0.6
    """Upper bound on a failure's reward. A success earns 1."""
    sharpness: Annotated[float, Positive] = 10.0
    """Slope of the sigmoid that maps a failure's normalised distance to its reward."""
    radius: Annotated[float, Positive] = 0.5
    """DBSCAN's radius for clustering the successes, in standard deviations."""
    every: Annotated[int, Positive] = 4
    """Control steps between the frames that are encoded."""
    distance: Literal["pooled", "coverage"] = field(default="pooled", metadata=IF_SET)
    """From a failure to the successes. `pooled` is SRPO's, between whole episodes' embeddings.
    `coverage` is from each frame of a success to the failure's nearest, so a failure is credited
    with each stage that it passed, whatever it did afterwards."""

    def build(self, spec: Spec) -> "SelfReferentialReward":
        if not spec.cameras:
            raise HoneError("This reward compares images, and there is no camera. Add one.")
        return SelfReferentialReward(self, spec)

    def fetch(self) -> list[str]:
        return self.encoder.fetch()


class SelfReferentialReward(RewardModel):
    """Each task's episodes are ranked separately, and rewarded at their last step."""

    needs_frames = True

    def __init__(self, config: SelfReferential, spec: Spec) -> None:
        self._config, self._encoder = config, config.encoder.build(spec)
        self.frames_every = config.every

    def share(self, policy: Policy) -> None:
        self._encoder.share(policy)

    def __call__(self, episodes: Sequence[Episode]) -> list[Judgement]:
        if any(episode.success is None for episode in episodes):
            raise HoneError("This reward needs success labels. Without them, choose a critic.")
        tasks = defaultdict(list)
        for number, episode in enumerate(episodes):
            tasks[episode.task].append(number)
        success = np.array([episode.success for episode in episodes], np.bool_)
        rewards = success.astype(np.float32)
        for rows in map(np.array, tasks.values()):
            if (good := success[rows]).any() and not good.all():
                clips = [Clip.of(episodes[number], self._config.every)[0] for number in rows]
                rewards[rows[~good]] = self._of_failures(clips, good)
        return [
            Judgement(np.append(np.zeros(len(episode) - 1, np.float32), reward))
            for episode, reward in zip(episodes, rewards, strict=True)
        ]

    def _of_failures(self, clips: Sequence[Clip], success: NDArray[np.bool_]) -> Points:
        if self._config.distance == "coverage":
            return _by_distance(uncovered(self._encoder.frames(clips), success), self._config)
        points = self._encoder(clips).astype(np.float64)
        return failure_rewards(points[success], points[~success], self._config)


def failure_rewards(successes: Points, failures: Points, config: SelfReferential) -> Points:
    return _by_distance(_distances(failures, centres(successes, config.radius)).min(1), config)


def uncovered(episodes: Sequence[NDArray[np.float32]], success: NDArray[np.bool_]) -> Points:
    """For each failure, the mean distance from a success's frame to its own nearest one.

    `episodes` are [F, D] each. Features are standardised, and each success counts alike.
    """
    scale = np.concatenate(episodes).std(0).clip(Standardize.MIN_SCALE)
    frames = [torch.from_numpy(own / scale) for own in episodes]
    shown = [*compress(frames, success)]
    wanted, shares = torch.cat(shown), torch.cat([torch.ones(len(x)) / len(x) for x in shown])
    sums = [torch.cdist(wanted, own).amin(1) @ shares for own in compress(frames, ~success)]
    return torch.stack(sums).double().numpy() / len(shown)


def _by_distance(distance: Points, config: SelfReferential) -> Points:
    span = np.ptp(distance)
    place = (distance - distance.min()) / span if span >= 1e-6 else np.full_like(distance, 0.5)
    return config.ceiling / (1 + np.exp(config.sharpness * (place - 0.5)))


def centres(points: Points, radius: float) -> Points:
    """The means of DBSCAN's clusters of two or more, on standardised points; or else of all."""
    standard = (points - points.mean(0)) / points.std(0).clip(1e-12)
    near, cluster = _distances(standard, standard) <= radius, np.arange(len(points))
    while ((merged := np.where(near, cluster, len(points)).min(1)) != cluster).any():
        cluster = merged
    found = [points[cluster == label].mean(0) for label in np.flatnonzero(np.bincount(cluster) > 1)]
    return np.array(found or [points.mean(0)])


def _distances(some: Points, others: Points) -> Points:
    return np.stack([np.linalg.norm(some - other, axis=1) for other in others], 1)
