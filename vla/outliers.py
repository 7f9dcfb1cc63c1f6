"""Values that are so far from the rest of their column that they must not set its scale."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.float64]
_FEWEST = 20
"""Rows. Among fewer, nothing is rare."""
_TAIL = 0.01
_STATE_WIDTHS, _STATE_LEAST = 10.0, 2.0
"""A state's outlier is this many widths of the rest away, and at least this far in its units."""
_ACTION_WIDTHS = 3.0
_HELD, _RECURS, _ABSURD = 3, 0.1, 500.0
"""An action is meant if it is held for so many steps, or recurs in this share of the episodes.
One that is held in a single episode is meant unless it is that many widths of the rest away."""


def in_states(states: Rows) -> NDArray[np.bool_]:
    """[N, S]. A rare true state may be among them: it still reads as far beyond the others."""
    low, high = _bulk(states)
    reach = np.maximum(_STATE_WIDTHS * (high - low), _STATE_LEAST)
    return (states < low - reach) | (states > high + reach)


def in_actions(episodes: Sequence[Rows], grippers: Sequence[bool]) -> NDArray[np.bool_]:
    """[N, A], of the episodes' actions [T, A] end to end. A rare true action is not among them."""
    actions = np.concatenate(episodes)
    low, high = _bulk(actions)
    absurd = np.where(grippers, np.inf, _ABSURD * (high - low))
    high = np.maximum(high, _highest_meant(episodes, high + absurd))
    low = np.minimum(low, -_highest_meant([-own for own in episodes], absurd - low))
    # Where the rest is one value, the others are all that the dimension is for.
    reach = np.where(high > low, _ACTION_WIDTHS * (high - low), np.inf)
    return (actions < low - reach) | (actions > high + reach)


def _bulk(rows: Rows) -> tuple[Rows, Rows]:
    """Each column's range, without its tails."""
    tail = math.ceil(_TAIL * len(rows)) if len(rows) >= _FEWEST else 0
    ends = tail, len(rows) - 1 - tail
    low, high = np.array([np.partition(own, ends)[list(ends)] for own in rows.T]).reshape(-1, 2).T
    return low, high


def _highest_meant(episodes: Sequence[Rows], absurd: Rows) -> Rows:
    """[A], which is -inf where no value qualifies."""
    none = np.full((2, len(absurd)), -np.inf)
    windows = np.lib.stride_tricks.sliding_window_view
    levels = [windows(own, _HELD, 0).min(-1).max(0) for own in episodes if len(own) >= _HELD]
    held = np.sort(np.vstack([none, *levels]), 0)
    peaks = np.sort(np.vstack([none, *(own.max(0) for own in episodes if len(own))]), 0)
    recurring = peaks[-max(math.ceil(_RECURS * len(episodes)), 2)]
    return np.maximum(np.where(held[-1] <= absurd, held[-1], held[-2]), recurring)
