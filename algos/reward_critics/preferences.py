"""RL-VLM-F (arXiv 2402.03681): a slow critic labels frame pairs, to train a fast one."""

from pathlib import Path

import numpy as np
import torch

from algos.reward_critics.datasets import CriticDataset
from algos.reward_critics.objective import PreferencePairs
from algos.tracking import progress
from vla.config import build
from vla.critics.critic import Critic
from vla.errors import HoneError
from vla.files import read_json, write_json

_Answer = tuple[int, int, int, float | None]
"""A training clip, two of its frames, and the sign of the progress, or None if unparseable."""
_LABEL_SMOOTHING = 0.05
"""The probability that the teacher is wrong. It keeps the fitted values bounded."""
_BATCH_SIZE = 32
_PAIR_STREAM = 9


def query_teacher(
    teacher: Critic, dataset: CriticDataset, count: int, seed: int, file: Path
) -> None:
    """The answers are kept in `file` as they come, so that none is asked for twice."""
    answers, numbers = _saved_answers(file), dataset.splits["train"]
    with progress.bar("labelling", count, len(answers)) as advance:
        while len(answers) < count:
            places, clips = [], []
            for question in range(len(answers), min(len(answers) + _BATCH_SIZE, count)):
                random = np.random.default_rng((seed, _PAIR_STREAM, question))
                clip = dataset.read(numbers[place := int(random.integers(len(numbers)))]).clip
                rows = random.choice(len(clip), 2, replace=len(clip) < 2)
                places.append((place, int(rows[0]), int(rows[1])))
                clips.append(clip[rows])
            for pair, found in zip(places, teacher(clips), strict=True):
                sign = float(np.sign(found.progress[1] - found.progress[0]))
                answers.append((*pair, sign if np.isfinite(sign) else None))
            write_json(file, answers)
            advance(len(answers), "pairs of frames")


def count_answers(file: Path) -> dict[str, int]:
    signs = [answer[-1] for answer in _saved_answers(file)]
    return {"asked": len(signs), "unsure": signs.count(0), "unreadable": signs.count(None)}


def load_pairs(file: Path) -> PreferencePairs:
    """Without the pairs on which the teacher was unsure, or could not be read."""
    if not (sure := [answer for answer in _saved_answers(file) if answer[-1]]):
        raise HoneError(f"The teacher never preferred a frame: {count_answers(file)}. Try another.")
    table = torch.tensor(sure)
    return PreferencePairs(table[:, :3].long(), 0.5 + (0.5 - _LABEL_SMOOTHING) * table[:, 3])


def _saved_answers(file: Path) -> list[_Answer]:
    return build(list[_Answer], read_json(file), str(file)) if file.exists() else []
