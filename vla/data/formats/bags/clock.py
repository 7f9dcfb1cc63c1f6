"""Puts every topic of a bag on one clock: that of the state's header stamps.

A bag has two times for a message, its arrival at the recorder and its header's stamp. Stamps may be
missing, in simulation time, or from another machine. The state's messages have both, and so show
how to turn an arrival into a stamp. All times are in seconds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]
JITTER = 0.1
"""A message may be this late, or this far out of order, with no fault of any clock."""
_SKEW = 1.0
"""Stamps that are further than this from the state's are of another clock."""


@dataclass(frozen=True)
class Series:
    """The values of one number, or one camera's images, in the order of their arrival."""

    arrived: Times
    stamps: Times
    """NaN where there is none."""
    delays: Times
    """From the stamp until the value holds. Above 0 only for a trajectory's later points."""
    values: NDArray[Any]

    @staticmethod
    def of(arrived: Times, stamps: Times, delays: Times, values: NDArray[Any]) -> "Series":
        """From messages in any order, with stamps of 0 where they have none."""
        order = np.argsort(arrived, kind="stable")
        arrived, stamps = arrived[order], stamps[order]
        real = stamps > 0
        if real.sum() > 1 and not np.ptp(stamps[real]) and np.ptp(arrived[real]):
            real[:] = False  # The publisher set its stamp once.
        # Where the next stamps are one period and two, 0 is the start of a simulation.
        real[:-2] |= real[1:-1] & (stamps[1:-1] <= 1.5 * (stamps[2:] - stamps[1:-1]))
        return Series(arrived, np.where(real, stamps, np.nan), delays[order], values[order])


@dataclass(frozen=True)
class Samples:
    """A Series on the state's clock."""

    times: Times
    """Rising."""
    values: NDArray[Any]
    foreign: bool = False
    """Whether its stamps were of another clock, so that it was placed by its arrivals."""


@dataclass(frozen=True)
class ClockSegment:
    """The state's messages between two pauses or jumps of its clock."""

    arrived: Times
    stamps: Times
    after: float
    before: float
    """The arrivals of the state's message before the first, and of that after the last."""
    shared: bool
    """Whether the recorder had the same clock."""

    def time_of(self, arrived: Times) -> Times:
        if self.shared:
            return arrived
        beyond = arrived - arrived.clip(self.arrived[0], self.arrived[-1])
        return np.interp(arrived, self.arrived, self.stamps) + beyond

    def place(self, series: Series) -> Samples:
        first = np.searchsorted(series.arrived, self.after, "right")
        rows = np.arange(first, np.searchsorted(series.arrived, self.before))
        # Around a reset, a few messages of the run before and the run after arrive among these.
        for row in rows[1:][np.diff(series.stamps[rows]) < -JITTER]:
            if series.arrived[row] > self.arrived[-1]:
                rows = rows[rows < row]
            elif self.after > -np.inf and series.arrived[row - 1] < self.arrived[0] + _SKEW:
                rows = rows[rows >= row]
        times, stamps = self.time_of(series.arrived[rows]), series.stamps[rows]
        stamped = ~np.isnan(stamps)
        foreign = bool(stamped.any() and np.median(abs(stamps - times)[stamped]) > _SKEW)
        times = times if foreign else np.where(stamped, stamps, times)
        # A trajectory ends where the next one begins.
        begins = np.append(np.sort(times), np.inf)
        due = times + series.delays[rows]
        kept = np.flatnonzero(due < begins[np.searchsorted(begins, times, "right")])
        kept = kept[np.argsort(due[kept], kind="stable")]
        return Samples(due[kept], series.values[rows[kept]], foreign)


def clock_segments(state: Series, gap: float) -> Iterator[ClockSegment]:
    arrived, known = state.arrived, np.flatnonzero(~np.isnan(state.stamps))
    stamps = arrived
    if len(known):  # A message with no stamp is as late as the next that has one.
        nearest = known[np.searchsorted(known, np.arange(len(arrived))).clip(max=len(known) - 1)]
        stamps = state.stamps[nearest] + (arrived - arrived[nearest])
    steps = np.diff(stamps)
    back = min(gap, max(JITTER, 1.5 * period(stamps)))
    cuts = np.flatnonzero((steps > gap + 1e-6) | (steps < -back)) + 1
    around = np.concatenate([[-np.inf], arrived, [np.inf]])
    for first, end in pairwise([0, *cuts, len(arrived)]):
        arrivals, rising = arrived[first:end], np.maximum.accumulate(stamps[first:end])
        shared = end - first > 1 and bool(-1e-6 <= np.median(arrivals - rising) <= JITTER)
        yield ClockSegment(arrivals, rising, around[first], around[end + 1], shared)


def period(times: Times) -> float:
    """The usual time from one to the next, whatever the jitter and the pauses. 0 if unknown."""
    steps = np.diff(times)
    if not len(steps := np.sort(steps[steps > 0])):
        return 0.0
    middle = steps[(len(steps) - 1) // 2]
    return float(steps[abs(steps - middle) < middle / 2].mean())
