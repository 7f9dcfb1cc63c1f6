"""The stage critic's training examples: frames' features, labelled by how their stage went."""

from collections.abc import Iterable, Iterator
from itertools import compress
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from vla.critics.stages import UNLABELLED
from vla.policy import Tensors, take

T = TypeVar("T")


def label_frames(
    features: NDArray[np.float32],
    stages: NDArray[np.int64],
    steps: NDArray[np.int64],
    success: bool | None,
) -> Tensors:
    """Examples from one episode's F frames, of which the last only tells how it ended.

    An attempt is a run of frames in one stage. It is "completed" if a later stage or the episode's
    success follows, and "successful" if the episode then succeeded. "elapsed" is the fraction of
    its time that had passed. With no success label, an attempt that was cut short is left out.
    """
    count = len(stages) - 1
    edges = np.concatenate([[0], np.flatnonzero(np.diff(stages[:count])) + 1, [count]])
    first, after = (np.repeat(x, np.diff(edges)) for x in (edges[:-1], edges[1:]))
    last = after == count
    completed = (stages[after] > stages[:count]) | (last & bool(success))
    known = completed | ~last | (success is not None)
    columns = {
        "features": features[:count],
        "stage": stages[:count],
        "completed": completed,
        "successful": completed & bool(success),
        "elapsed": np.float32((steps[:count] - steps[first]) / (steps[after] - steps[first])),
    }
    return {name: torch.from_numpy(column[known]) for name, column in columns.items()}


def latest(examples: Tensors, window: int) -> Tensors:
    """The last `window` of each stage and outcome, in order.

    Frames with no stage label are dropped if any has one, since they could be of any stage.
    """
    stage = examples["stage"]
    usable = (stage != UNLABELLED) | (stage == UNLABELLED).all()
    kinds, kept = kind_of(examples), torch.zeros_like(usable)
    for kind in kinds[usable].unique():
        kept[(usable & (kinds == kind)).nonzero()[-window:, 0]] = True
    return take(examples, kept)


def kind_of(examples: Tensors) -> torch.Tensor:
    """A number for each stage's failed, completed and successful attempts, in that order."""
    return 3 * examples["stage"].clamp(min=0) + examples["completed"] + examples["successful"]


def spread(items: Iterable[T], count: int, most: int) -> Iterator[T]:
    """At `most` that many of the `count` items, from all along them."""
    wanted = np.linspace(0, count - 1, min(most, count)).round()
    return compress(items, np.isin(np.arange(count), wanted))
