"""Detects from the magnitudes of two datasets that their units differ."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from vla.data.alignment import Alignment
from vla.data.dataset import Dataset
from vla.errors import HoneError

Sizes = NDArray[np.float64]
"""For each dimension, its largest absolute value."""
MAX_RADIANS = 2 * math.pi + 0.5
_EPISODES, _STILL = 50, 1e-6
FIX = (
    "If one is in degrees, convert it: import-dataset with read.degrees=[NAME,...], where * "
    "stands for any text. If the units are the same, add read.same_units=true."
)


def typical_sizes(dataset: Dataset, alignment: Alignment) -> dict[str, Sizes]:
    """Of the "state" and the "action": the median over some episodes, so no outlier decides."""
    states, actions = [], []
    for number in range(0, len(dataset), math.ceil(len(dataset) / _EPISODES)):
        with suppress(HoneError):  # It is reported when the episode is read.
            episode = alignment(dataset.read(number, frames=False))
            states.append(abs(episode.states).max(0))
            actions.append(abs(episode.actions).max(0))
    if not actions:
        return {}
    return {"state": np.median(states, 0), "action": np.median(actions, 0)}


def unit_mismatch(names: Sequence[str], ours: Sizes, theirs: Sizes) -> str | None:
    """A description of the dimensions whose units seem to differ, if any do.

    One joint may well rest in one dataset and move in the other, so a ratio alone is no proof.
    """
    small, large = np.minimum(ours, theirs), np.maximum(ours, theirs)
    moving = small > _STILL
    ratios = large / np.maximum(small, _STILL)
    beyond_radians = moving & (small <= MAX_RADIANS) & (large > MAX_RADIANS) & (ratios > 10)
    # A fraction, and a percentage or a byte.
    differs = (abs(small - 0.95) <= 0.051) & (ratios > 30)
    if beyond_radians.sum() > (small > MAX_RADIANS).sum():
        differs |= beyond_radians
    if moving.any() and abs(np.median(np.log(ours[moving] / theirs[moving]))) > math.log(20):
        differs |= moving & (ratios > 20)
    if not differs.any():
        return None
    suspects = [names[at] for at in np.flatnonzero(differs).tolist()]
    listed = ", ".join(suspects[:8]) + " and more" * (len(suspects) > 8)
    return f"the ranges of {listed} differ {np.median(ratios[differs]):.0f}-fold"
