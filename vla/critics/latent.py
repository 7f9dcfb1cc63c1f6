"""SRPO (arXiv 2511.15605): failures are ranked by how like their batch's successes they are."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from vla.config import Fraction, Positive
from vla.critics.critic import Clip
from vla.critics.encoders import EncoderConfig, PolicyFeatures
from vla.critics.reward import Judgement, RewardConfig, RewardModel
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.policy import Policy
from vla.spec import Spec

Points = NDArray[np.float64]


@dataclass
class SelfReferential(RewardConfig):
    encoder: EncoderConfig = field(default_factory=PolicyFeatures)
    ceiling: Annotated[float, Fraction] = 0.6
    """What the best failure could earn. A success earns 1."""
    sharpness: Annotated[float, Positive] = 10.0
    """Of the sigmoid from the nearest failure to the furthest."""
    radius: Annotated[float, Positive] = 0.5
    """Successes that are this near to each other, in standard deviations, are one cluster."""
    every: Annotated[int, Positive] = 4
    """Steps from one frame that is encoded to the next."""

    def build(self, spec: Spec) -> "SelfReferentialReward":
        if not spec.cameras:
            raise HoneError("This reward compares pictures, and there is no camera. Add one.")
        return SelfReferentialReward(self, spec)

    def fetch(self) -> list[str]:
        return self.encoder.fetch()


class SelfReferentialReward(RewardModel):
    """Each task's episodes are ranked apart, and paid at their last step."""

    needs_frames = True

    def __init__(self, config: SelfReferential, spec: Spec) -> None:
        self._config, self._encoder = config, config.encoder.build(spec)
        self.frames_every = config.every

    def share(self, policy: Policy) -> None:
        self._encoder.share(policy)

    def __call__(self, episodes: Sequence[Episode]) -> list[Judgement]:
        if any(episode.success is None for episode in episodes):
            raise HoneError("This reward needs each episode's verdict. Without, choose a critic.")
        tasks = defaultdict(list)
        for number, episode in enumerate(episodes):
            tasks[episode.task].append(number)
        success = np.array([episode.success for episode in episodes], np.bool_)
        worth = success.astype(np.float32)
        for own in map(np.array, tasks.values()):
            if (won := success[own]).any() and not won.all():
                clips = [Clip.of(episodes[number], self._config.every)[0] for number in own]
                points = self._encoder(clips).astype(np.float64)
                worth[own[~won]] = failure_rewards(points[won], points[~won], self._config)
        return [
            Judgement(np.append(np.zeros(len(episode) - 1, np.float32), own))
            for episode, own in zip(episodes, worth, strict=True)
        ]


def failure_rewards(successes: Points, failures: Points, config: SelfReferential) -> Points:
    """What each failure earns."""
    distance = _distances(failures, centres(successes, config.radius)).min(1)
    span = np.ptp(distance)
    place = (distance - distance.min()) / span if span >= 1e-6 else np.full_like(distance, 0.5)
    return config.ceiling / (1 + np.exp(config.sharpness * (place - 0.5)))


def centres(points: Points, radius: float) -> Points:
    """The means of DBSCAN's clusters of two or more, on standardised points; or else of all."""
    standard = (points - points.mean(0)) / points.std(0).clip(1e-12)
    near, cluster = _distances(standard, standard) <= radius, np.arange(len(points))
    while ((spread := np.where(near, cluster, len(points)).min(1)) != cluster).any():
        cluster = spread
    found = [points[cluster == own].mean(0) for own in np.flatnonzero(np.bincount(cluster) > 1)]
    return np.array(found or [points.mean(0)])


def _distances(some: Points, others: Points) -> Points:
    return np.stack([np.linalg.norm(some - other, axis=1) for other in others], 1)
