"""Leaves the idle steps out of an episode."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress
from typing import TypeVar

import numpy as np

from vla.data.episode import Episode, changes_of, subtasks_of
from vla.data.motion import Mask, stretches
from vla.data.reading import Trim

T = TypeVar("T")


def dropped_steps(idle: Mask, trim: Trim) -> Mask:
    """Those of the `idle` steps that `trim` takes. The last step is never among them."""
    dropped = idle.copy()
    for first, stop in stretches(idle) if trim == "ends" else ():
        dropped[first:stop] = first == 0 or stop == len(idle) - 1
    return dropped


def without_steps(
    episode: Episode, frames: Iterable[T], dropped: Mask
) -> tuple[Episode, Iterator[T]]:
    """`frames` has one for each of the episode's `frame_steps`. Time stamps stay as recorded."""
    kept = np.flatnonzero(~dropped)
    observed = np.append(kept, np.arange(len(episode), len(episode.states)))
    # Nothing moves in a dropped step, so its frame can serve a later step that has none.
    places = np.searchsorted(observed, episode.frame_steps)
    shown = np.diff(places, append=len(observed)) > 0
    rows = {len(shown): np.flatnonzero(shown), len(episode.states): observed, len(episode): kept}
    instructions = episode.instructions_at(kept)
    trimmed = replace(
        episode,
        instruction=instructions[0],
        instruction_changes=changes_of(instructions),
        subtasks=subtasks_of(episode.subtasks_at(kept)),
        actions=episode.actions[kept],
        states=episode.states[observed],
        frame_steps=places[shown].astype(np.int64),
        sources=episode.sources[kept],
        rewards=None if episode.rewards is None else episode.rewards[kept],
        extras={
            name: x[rows[len(x)]] if x.ndim and len(x) in rows else x
            for name, x in episode.extras.items()
        },
    )
    return trimmed, compress(frames, shown.tolist())
