"""RL-VLM-F (arXiv 2402.03681): a slow critic judges pairs of frames, to teach a quick one."""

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
"""A training take, two of its frames, and the sign of the progress between them, if it was read."""
_DOUBT = 0.05
"""The chance that is given to the teacher's being wrong. It keeps the fitted values bounded."""
_AT_ONCE = 32
_PAIR_STREAM = 9


def query_teacher(
    teacher: Critic, material: CriticDataset, count: int, seed: int, file: Path
) -> None:
    """The answers are kept in `file` as they come, so that none is asked for twice."""
    answers, numbers = _saved_answers(file), material.splits["train"]
    with progress.bar("asking", count, len(answers)) as advance:
        while len(answers) < count:
            places, clips = [], []
            for question in range(len(answers), min(len(answers) + _AT_ONCE, count)):
                random = np.random.default_rng((seed, _PAIR_STREAM, question))
                clip = material.read(numbers[place := int(random.integers(len(numbers)))]).clip
                rows = random.choice(len(clip), 2, replace=len(clip) < 2)
                places.append((place, int(rows[0]), int(rows[1])))
                clips.append(clip[rows])
            for own, found in zip(places, teacher(clips), strict=True):
                sign = float(np.sign(found.progress[1] - found.progress[0]))
                answers.append((*own, sign if np.isfinite(sign) else None))
            write_json(file, answers)
            advance(len(answers), "pairs of frames")


def count_answers(file: Path) -> dict[str, int]:
    signs = [answer[-1] for answer in _saved_answers(file)]
    return {"asked": len(signs), "unsure": signs.count(0), "unreadable": signs.count(None)}


def load_pairs(file: Path) -> PreferencePairs:
    """Without the pairs on which the teacher was unsure, or could not be read."""
    if not (sure := [answer for answer in _saved_answers(file) if answer[-1]]):
        raise HoneError(
            f"The teacher preferred no frame of any pair ({count_answers(file)}). Try another."
        )
    table = torch.tensor(sure)
    return PreferencePairs(table[:, :3].long(), 0.5 + (0.5 - _DOUBT) * table[:, 3])


def _saved_answers(file: Path) -> list[_Answer]:
    return build(list[_Answer], read_json(file), str(file)) if file.exists() else []
