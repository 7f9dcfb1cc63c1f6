"""Outliers: values so far from the rest of their column that they must not set its scale."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.float64]
_MIN_ROWS = 20
"""With fewer rows than this, no tails are trimmed."""
_TAIL = 0.01
_STATE_WIDTHS, _STATE_MIN = 10.0, 2.0
"""A state is an outlier beyond this many widths of the bulk, and at least this far in its units."""
_ACTION_WIDTHS = 3.0
_HELD, _RECURS, _ABSURD = 3, 0.1, 500.0
"""An action is intended if it is held for so many steps, or recurs in this fraction of episodes.
One held in a single episode is intended, unless it is that many widths from the bulk."""


def in_states(states: Rows) -> NDArray[np.bool_]:
    """[N, S]. A rare true state may be among them: it still reads as far beyond the others."""
    low, high = _bulk(states)
    reach = np.maximum(_STATE_WIDTHS * (high - low), _STATE_MIN)
    return (states < low - reach) | (states > high + reach)


def in_actions(episodes: Sequence[Rows], grippers: Sequence[bool]) -> NDArray[np.bool_]:
    """[N, A], of the episodes' actions [T, A] end to end. A rare true action is not among them."""
    actions = np.concatenate(episodes)
    low, high = _bulk(actions)
    absurd = np.where(grippers, np.inf, _ABSURD * (high - low))
    high = np.maximum(high, _highest_intended(episodes, high + absurd))
    low = np.minimum(low, -_highest_intended([-x for x in episodes], absurd - low))
    # Where the rest is one value, the others are all that the dimension is for.
    reach = np.where(high > low, _ACTION_WIDTHS * (high - low), np.inf)
    return (actions < low - reach) | (actions > high + reach)


def _bulk(rows: Rows) -> tuple[Rows, Rows]:
    """Each column's range, without its tails."""
    tail = math.ceil(_TAIL * len(rows)) if len(rows) >= _MIN_ROWS else 0
    ends = tail, len(rows) - 1 - tail
    low, high = np.array([np.partition(x, ends)[list(ends)] for x in rows.T]).reshape(-1, 2).T
    return low, high


def _highest_intended(episodes: Sequence[Rows], absurd: Rows) -> Rows:
    """[A], which is -inf where no value qualifies."""
    none = np.full((2, len(absurd)), -np.inf)
    windows = np.lib.stride_tricks.sliding_window_view
    levels = [windows(x, _HELD, 0).min(-1).max(0) for x in episodes if len(x) >= _HELD]
    held = np.sort(np.vstack([none, *levels]), 0)
    peaks = np.sort(np.vstack([none, *(x.max(0) for x in episodes if len(x))]), 0)
    recurring = peaks[-max(math.ceil(_RECURS * len(episodes)), 2)]
    return np.maximum(np.where(held[-1] <= absurd, held[-1], held[-2]), recurring)
