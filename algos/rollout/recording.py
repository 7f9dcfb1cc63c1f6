"""Recording RL's episodes. The process that scores an episode stores it, so no frames travel."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from algos.rollout.batch import Rollout
from algos.rollout.episodes import Frames
from vla.critics.reward import Judgement, RewardConfig, RewardModel
from vla.data.episode import Episode
from vla.data.store import EpisodeStore
from vla.data.video import Encoding
from vla.errors import HoneError
from vla.files import atomic_folder
from vla.policy import Policy
from vla.spec import Spec

Record = Literal["lossless", "video"]
FOLDER = "recording"


def encoding(record: Record | None) -> Encoding | None:
    return Encoding(keyframes=250) if record == "video" else None


@dataclass
class Recording(RewardConfig):
    reward: RewardConfig
    folder: Path
    record: Record

    def build(self, spec: Spec) -> "Recorder":
        return Recorder(self, spec)


class Recorder(RewardModel):
    """It wraps a reward model. Any number of processes may record into one folder."""

    needs_frames = True

    def __init__(self, config: Recording, spec: Spec) -> None:
        self._config, self._spec, self._reward = config, spec, config.reward.build(spec)

    def share(self, policy: Policy) -> None:
        self._reward.share(policy)

    def __call__(self, episodes: Sequence[Episode]) -> list[Judgement]:
        return self._reward(episodes)

    def keep(self, rollout: Rollout, scored: Sequence[NDArray[np.float32]]) -> None:
        """An episode's number is of its version and its start, so a repeat replaces it."""
        faults = rollout.outcome["fault"].tolist()
        for episode, rewards, fault in zip(rollout.episodes(), scored, faults, strict=True):
            if fault or not np.isfinite(rewards).all():
                continue
            assert episode.rewards is not None
            extras = {} if (rewards == episode.rewards).all() else {"paid": rewards}
            number = (episode.policy_version or 0) * 10**10
            number += zlib.crc32(repr(episode.start).encode())
            self._store.put(number, replace(episode, extras=extras))

    @cached_property
    def _store(self) -> EpisodeStore:
        folder, video = self._config.folder, encoding(self._config.record)
        if not folder.exists():
            with suppress(HoneError), atomic_folder(folder) as partial:  # Another may be first.
                EpisodeStore.create(partial, self._spec, video)
        return EpisodeStore.create(folder, self._spec, video)


def recorded(reward: RewardConfig, run: Path, record: Record | None) -> RewardConfig:
    return Recording(reward, run.absolute() / FOLDER, record) if record else reward


def frames_for(reward: RewardModel, chunk: int) -> Frames:
    if isinstance(reward, Recorder) or (reward.frames_every or 0) % chunk:
        return "all"
    return "decisions" if reward.needs_frames else "none"
