"""Cuts a recording into episodes, with a row for each step of a steady rate."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vla.data.episode import Ending
from vla.data.formats.bags.clock import ClockSegment, Samples, Times, clock_segments, period
from vla.data.formats.bags.columns import BagColumns
from vla.data.formats.bags.recording import BagColumn, BagContents
from vla.data.limits import MAX_STEPS, MAX_WIDTH
from vla.data.reading import BagReading
from vla.errors import HoneError

MAX_GUESSED_FPS, MAX_BAG_STEPS = 50, 5_000_000
_SLACK = 1e-6
"""Times that are this close are the same: a float holds a date to a quarter of a microsecond."""


@dataclass
class ResampledEpisode:
    """An episode without its frames. `arrays` has their locations, under each camera's topic."""

    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    instruction: str = ""
    ending: Ending = "unknown"
    success: bool | None = None
    fault: str = ""
    """Why it cannot be read."""


@dataclass
class ResampleLog:
    """What was assumed or left out, over all bags."""

    lacking: Counter[str] = field(default_factory=Counter)
    """For each topic, the steps that were left out for lack of it."""
    filled: Counter[str] = field(default_factory=Counter)
    """The steps before its first command."""
    foreign: set[str] = field(default_factory=set)
    short: int = 0
    stray_rewards: int = 0


@dataclass(frozen=True)
class _Span:
    ticks: Times
    """The time of each step, and of the end."""
    until: float
    """Rewards up to this time are its own."""
    instruction: str
    ending: Ending


class Resampler:
    def __init__(self, contents: BagContents, columns: BagColumns, options: BagReading) -> None:
        columns.require(contents)
        self._contents, self._columns, self._options = contents, columns, options
        mapping, first = columns.mapping, columns.state[0].topic
        self._lead = contents.lead(
            (column for column in columns.state if column.topic == first), options.gap_seconds
        )
        signals = [BagColumn(topic, "data") for topic in (mapping.reward, mapping.success) if topic]
        self._series = {
            column: contents.series(column)
            for column in dict.fromkeys((*columns.observed, *columns.action, *signals))
        }
        self._segments = [*clock_segments(self._series[self._lead], options.gap_seconds)]
        self._steps_left = MAX_BAG_STEPS

    def guess_fps(self) -> float:
        """The slowest of the state, the cameras, and commands that come in a stream."""
        segment = max(self._segments, key=lambda one: len(one.stamps))
        seen = (self._lead, *map(BagColumn, self._columns.mapping.cameras.values()))
        periods = [period(segment.place(self._series[column]).times) for column in seen]
        commands = self._series[self._columns.action[0]]
        usual = period(times := segment.place(commands).times)
        steady = usual < 0.21 and len(times) * usual > np.ptp(segment.stamps) / 2
        periods += [usual] if steady and not commands.delays.any() else []
        rate = 1 / max(1 / MAX_GUESSED_FPS, *periods)
        return float(round(rate) if rate > 3 else f"{rate:.2g}")

    def episodes(self, fps: float, log: ResampleLog) -> Iterator[ResampledEpisode]:
        mapping, arrived = self._columns.mapping, self._contents.arrived
        faults = arrived[[row for row, _ in self._contents.faults]]
        for segment in self._segments:
            if len(segment.stamps) < 2:
                log.short += 1
                continue
            placed = {column: segment.place(one) for column, one in self._series.items()}
            log.foreign |= {column.topic for column, one in placed.items() if one.foreign}
            spans, damaged = [*self._spans(segment, placed, fps, log)], segment.time_of(faults)
            starts = [*(span.ticks[0] for span in spans), np.inf]
            rewards = placed[BagColumn(mapping.reward, "data")] if mapping.reward else None
            if rewards:  # What came before the segment was counted with the one before it.
                within = rewards.times > segment.stamps[0] + _SLACK
                log.stray_rewards += int(np.count_nonzero(rewards.values[within]))
            for span, following in zip(spans, starts[1:], strict=True):
                ticks = span.ticks
                episode = ResampledEpisode({}, span.instruction, span.ending)
                if mapping.success:
                    labels = placed[BagColumn(mapping.success, "data")]
                    low, high = _after(labels, np.array([ticks[0], following]))
                    episode.success = bool((labels.values[low:high] > 0).any())
                    episode.ending = "terminated" if episode.success else episode.ending
                if len(hit := np.flatnonzero((damaged >= ticks[0]) & (damaged <= ticks[-1]))):
                    episode.fault = self._contents.faults[hit[0]][1]
                elif len(ticks) > MAX_STEPS or len(ticks) * len(placed) > MAX_STEPS * MAX_WIDTH / 8:
                    episode.fault = (
                        f"it has {len(ticks) - 1:,} steps, which is too many (the limit is "
                        f"{MAX_STEPS:,}). Cut it with read.bag.episode_seconds="
                    )
                else:
                    episode.arrays = self._sample(ticks, placed, log)
                if rewards:
                    edges = _after(rewards, np.append(ticks[:-1], min(span.until, following)))
                    earned = rewards.values[edges[0] : edges[-1]]
                    steps = np.repeat(np.arange(len(ticks) - 1), np.diff(edges))
                    episode.arrays["rewards"] = np.bincount(steps, earned, len(ticks) - 1)
                    log.stray_rewards -= int(np.count_nonzero(earned))
                yield episode

    def _spans(
        self, segment: ClockSegment, placed: dict[BagColumn, Samples], fps: float, log: ResampleLog
    ) -> Iterator[_Span]:
        lead, seconds = placed[self._lead].times, self._options.episode_seconds
        most = max(1, round(min(seconds * fps, MAX_BAG_STEPS))) if seconds else MAX_BAG_STEPS
        valid_until = {c: self._valid_until(c, placed[c].times) for c in self._columns.observed}
        for begin, end, instruction in self._marked(segment):
            times = lead[slice(*np.searchsorted(lead, [begin - _SLACK, end - _SLACK]))]
            if not len(times):
                continue
            ticks = self._ticks(times, fps)
            whole, blamed = np.ones(len(ticks), bool), set()
            for column, known in self._known(ticks, placed, valid_until, fps):
                if column.topic not in blamed and not known.all():
                    log.lacking[column.topic] += int((~known).sum())
                    blamed.add(column.topic)
                whole &= known
            runs = np.flatnonzero(np.diff(whole, prepend=False, append=False)).reshape(-1, 2)
            for first, stop in runs:
                log.short += int(stop - first < 2)
                last = times[-1] if stop == len(ticks) else ticks[stop - 1]
                until = min(end, last + 1 / fps) + 0.5 / fps
                for start in range(first, stop - 1, most):
                    piece = ticks[start : min(start + most + 1, stop)]
                    ending: Ending = "truncated" if len(piece) > most else "unknown"
                    yield _Span(piece, until, instruction, ending)

    def _marked(self, segment: ClockSegment) -> Iterator[tuple[float, float, str]]:
        if not self._columns.mapping.marker:
            yield -np.inf, np.inf, ""
            return
        marks = self._contents.marks
        times = segment.time_of(self._contents.arrived[[row for row, _ in marks]])
        ends = np.append(times, np.inf)[1:]
        for row in np.flatnonzero((times <= segment.stamps[-1]) & (ends > segment.stamps[0])):
            if (instruction := marks[row][1]) is not None:
                yield times[row], ends[row], instruction

    def _ticks(self, lead: Times, fps: float) -> Times:
        # A state that comes at this very rate would be now skipped and now repeated, through its
        # jitter. So a step waits a little for its message.
        wait = 0.2 / fps if abs(period(lead) * fps - 1) < 0.05 else _SLACK
        count = int((lead[-1] - lead[0] + wait) * fps) + 1
        self._steps_left -= count
        if self._steps_left < 0:
            raise HoneError(
                f"it would have over {MAX_BAG_STEPS:,} steps. Lower read.fps= or "
                "read.bag.gap_seconds=, or split it with `ros2 bag convert`"
            )
        ticks = lead[0] + np.arange(count) / fps
        nearest = lead[np.searchsorted(lead, ticks + wait, "right") - 1]
        return np.where(abs(nearest - ticks) <= wait, nearest, ticks)

    def _valid_until(self, column: BagColumn, times: Times) -> Times:
        """Until when each sample stands: the next, or soon after itself where a pause follows."""
        gap, usual = self._options.gap_seconds, period(times)
        if not usual:
            return times + (np.inf if column.name else gap)
        following = np.append(times[1:], np.inf)
        pause = following - times > max(gap, 3 * usual) + _SLACK
        return np.where(pause, times + 2 * usual, following)

    def _known(
        self,
        ticks: Times,
        placed: dict[BagColumn, Samples],
        valid_until: dict[BagColumn, Times],
        fps: float,
    ) -> Iterator[tuple[BagColumn, NDArray[np.bool_]]]:
        """At which steps each column that cannot be done without has a value."""
        for column in (one for one in valid_until if one != self._lead):
            rows = _after(placed[column], ticks) - 1
            yield column, ticks <= np.append(valid_until[column], -np.inf)[rows] + _SLACK
        for column in self._columns.action:
            if not (self._columns.measured(column) or self._columns.is_velocity(column)):
                first = placed[column].times.min(initial=np.inf)
                yield column, first < np.append(ticks[1:], ticks[-1] + 1 / fps) - _SLACK

    def _sample(
        self, ticks: Times, placed: dict[BagColumn, Samples], log: ResampleLog
    ) -> dict[str, NDArray[Any]]:
        columns, lead = self._columns, placed[self._lead]
        seen = {c: placed[c].values[_after(placed[c], ticks) - 1] for c in columns.observed}
        actions, filled = [], {}
        for column in columns.action:
            if column in seen:
                actions.append(seen[column][1:])
                continue
            # The first command of each step is the answer to it. With none, the last one stands.
            edges = np.searchsorted(placed[column].times, ticks - _SLACK)
            rows = np.minimum(edges[:-1], edges[1:] - 1)
            values = np.append(placed[column].values, 0)[rows]
            if columns.is_velocity(column):
                age = ticks[:-1] - np.append(placed[column].times, -np.inf)[rows]
                values[age > self._options.gap_seconds + _SLACK] = 0
            elif (measured := columns.measured(column)) and rows[0] < 0:
                values = np.where(rows < 0, seen[measured][1:], values)
                filled[column.topic] = int((rows < 0).sum())
            actions.append(values)
        log.filled.update(filled)
        return {
            "states": np.stack([seen[column] for column in columns.state], 1),
            "actions": np.stack(actions, 1),
            "timestamp": lead.times[_after(lead, ticks[:-1]) - 1],
            **{f"camera {t}": seen[BagColumn(t)] for t in columns.mapping.cameras.values()},
        }


def _after(samples: Samples, ticks: Times) -> NDArray[np.intp]:
    """The first sample after each tick. The one before it is the latest that a step may see."""
    return np.searchsorted(samples.times, ticks + _SLACK, "right")
