"""The episodes of an offline run: which are trained on, which are held out, and their rewards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vla.data.dataset import Dataset
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.spec import Spec

_SPLIT_STREAM = 6


@dataclass(frozen=True)
class Corpus:
    """Episodes of some datasets, which are read again whenever they are gone through."""

    parts: tuple[tuple[Dataset, Sequence[int]], ...]
    spec: Spec
    """The policy's. Other cameras are left out."""

    def __len__(self) -> int:
        return sum(len(numbers) for _, numbers in self.parts)

    def __iter__(self) -> Iterator[Episode]:
        return self.episodes(frames=True)

    def episodes(self, *, frames: bool) -> Iterator[Episode]:
        """Where a success is known and the rewards are not, it pays 1 at its last step."""
        names = [camera.name for camera in self.spec.cameras]
        for dataset, numbers in self.parts:
            for _, episode in dataset.episodes(numbers, frames=frames and bool(names)):
                if episode.rewards is None and episode.success is not None:
                    last = np.arange(len(episode)) == len(episode) - 1
                    episode = replace(episode, rewards=np.float32(episode.success) * last)
                if not names:
                    episode = replace(episode, frame_steps=np.arange(len(episode.states)))
                own = {name: frames for name, frames in episode.frames.items() if name in names}
                yield replace(episode, frames=own)

    def require_rewards(self) -> None:
        paid = [episode.rewards for episode in self.episodes(frames=False)]
        if any(own is None for own in paid) or not any(
            own.any() for own in paid if own is not None
        ):
            raise HoneError(
                f"This method learns from rewards, and {self.parts[0][0].path} lacks them. Name "
                "their column with read.reward= or read.success=, or use algo=imitation."
            )


def split(
    dataset: Dataset, spec: Spec, share: float | None, seed: int, *, successes_only: bool = False
) -> tuple[Corpus, Corpus]:
    """The episodes to train on, and those to hold out. With no `share`, the dataset's own."""
    verdicts = {number: episode.success for number, episode in dataset.episodes(frames=False)}
    held = set(dataset.splits.get("valid", ())) if share is None else set()
    if not held and share != 0 and len(verdicts) > 1:
        count = min(max(round((share or 0.1) * len(verdicts)), 1), len(verdicts) - 1)
        random = np.random.default_rng((seed, _SPLIT_STREAM))
        held = set(random.permutation(list(verdicts))[:count].tolist())
    kept = [n for n, success in verdicts.items() if not (successes_only and success is False)]
    train, valid = ([n for n in kept if (n in held) == side] for side in (False, True))
    if not train:
        raise HoneError(
            f"None of the {len(dataset)} episodes of {dataset.path} is left to train on. Collect "
            f"more{' successes' * successes_only}, or set valid=0.\n{dataset.skips()}".strip()
        )
    return Corpus(((dataset, train),), spec), Corpus(((dataset, valid),), spec)
