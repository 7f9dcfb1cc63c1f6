"""Streaming statistics of a dataset's episodes, and checks of its metadata against them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vla.data.dataset import DeclaredStats
from vla.data.episode import Episode, Source
from vla.spec import Spec
from vla.words import counted

Row = NDArray[np.floating]
EXACT_NUMBERS = 2**24
"""Quantiles are exact up to this many numbers, which is frames times dimensions."""
GAP = 1.5
"""Time stamps that are more control periods apart than this have a gap between them."""
_LISTED = 10
_TOLERANCES = {"min": 1e-3, "max": 1e-3, "mean": 1e-3, "std": 1e-3, "q01": 1e-2, "q99": 1e-2}
"""As fractions of a dimension's range. Tools differ in how they interpolate a quantile."""


class RunningStats:
    """The count, range, mean and standard deviation of each column, updated a batch at a time."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)
        self.mean, self._squares = np.zeros(width), np.zeros(width)

    def add(self, rows: NDArray[np.floating]) -> None:
        mean, variance = rows.mean(0, dtype=np.float64), rows.var(0, dtype=np.float64)
        self.merge(len(rows), rows.min(0), rows.max(0), mean, variance)

    def merge(self, count: int, low: Row, high: Row, mean: Row, variance: Row) -> None:
        """Add a batch by its own statistics, with Chan et al.'s parallel update."""
        shift, weight = mean - self.mean, count / (self.count + count)
        self._squares += variance * count + shift**2 * self.count * weight
        self.mean += shift * weight
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self.count += count

    def moments(self) -> dict[str, Row]:
        std = np.sqrt(self._squares / self.count)
        return {"min": self.low, "max": self.high, "mean": self.mean, "std": std}


class ColumnStats(RunningStats):
    """With quantiles too, which beyond `limit` numbers are those of a uniform sample."""

    def __init__(self, names: list[str], limit: int = EXACT_NUMBERS) -> None:
        super().__init__(size := len(names))
        self.names = names
        self._sample = np.empty((limit // max(size, 1), size), np.float32)
        self._filled, self._random = 0, np.random.default_rng(0)

    @property
    def exact(self) -> bool:
        return self.count <= len(self._sample)

    @property
    def constant(self) -> list[int]:
        return np.flatnonzero(self.low == self.high).tolist()

    def add(self, rows: NDArray[np.floating]) -> None:
        before = self.count
        super().add(rows)
        free = min(len(rows), len(self._sample) - self._filled)
        self._sample[self._filled : self._filled + free] = rows[:free]
        self._filled += free
        # A reservoir: the nth row takes one of n slots, most of which are outside the sample.
        slots = self._random.integers(np.arange(before + free, self.count) + 1)
        kept = slots < len(self._sample)
        self._sample[slots[kept]] = rows[free:][kept]

    def summary(self) -> dict[str, list[float]]:
        """By the names in `DeclaredStats.statistics`. Quantiles are numpy's default, linear."""
        columns = self._sample[: self._filled].T
        quantiles = [np.quantile(column.astype(float), (0.01, 0.99)).tolist() for column in columns]
        return {name: value.tolist() for name, value in self.moments().items()} | {
            "q01": [low for low, _ in quantiles],
            "q99": [high for _, high in quantiles],
        }


@dataclass(frozen=True)
class TimeGap:
    episode: str
    step: int
    """The step after the gap."""
    seconds: float


class TimestampStats:
    """The measured rate, gaps and reversals of the episodes' time stamps."""

    def __init__(self, fps: float) -> None:
        self.fps, self.gaps, self.backwards = fps, 0, 0
        self.longest: list[TimeGap] = []
        self.first_backwards: TimeGap | None = None
        self._ticks, self._seconds = 0, 0.0

    @property
    def rate(self) -> float | None:
        """Steps a second, by each episode's median."""
        return self._ticks / self._seconds if self._seconds else None

    def add(self, label: str, stamps: NDArray[Any]) -> None:
        with np.errstate(invalid="ignore"):
            steps = np.diff(stamps.astype(float).ravel())
        rising = np.isfinite(steps) & (steps > 0)
        if len(wrong := np.flatnonzero(~rising)) and not self.backwards:
            self.first_backwards = TimeGap(label, int(wrong[0]) + 1, float(steps[wrong[0]]))
        late = np.flatnonzero(rising & (steps > GAP / self.fps))
        self.gaps, self.backwards = self.gaps + len(late), self.backwards + len(wrong)
        found = [TimeGap(label, int(step) + 1, float(steps[step])) for step in late]
        self.longest = sorted(self.longest + found, key=lambda gap: -gap.seconds)[:_LISTED]
        if count := int(rising.sum()):
            self._ticks += count
            self._seconds += count * float(np.median(steps[rising]))

    def findings(self) -> Iterator[str]:
        if self.rate and abs(self.rate / self.fps - 1) > 0.05:
            yield f"Its time stamps run at {self.rate:.4g} a second, and it claims {self.fps:g}."
        for gap in self.longest[:1]:
            yield (
                f"It has {counted(self.gaps, 'gap')} in time. The longest is {gap.seconds:.4g} s, "
                f"before step {gap.step} of {gap.episode}."
            )
        if first := self.first_backwards:
            yield (
                f"Time does not advance at {counted(self.backwards, 'step')}, first at step "
                f"{first.step} of {first.episode}."
            )


class DatasetStats:
    """Counts and statistics of the episodes that are added, with a row for each action."""

    def __init__(self, spec: Spec, limit: int = EXACT_NUMBERS) -> None:
        states = [
            f.names[i] if f.names else f.name + f"[{i}]" * (f.size > 1)
            for f in spec.state
            for i in range(f.size)
        ]
        self.spec, self.timestamps = spec, TimestampStats(spec.control_hz)
        self.columns = {
            "action": ColumnStats(list(spec.action.names), limit),
            "state": ColumnStats(states, limit),
        }
        self.lengths: list[int] = []
        self.returns: list[float] = []
        """Of the episodes whose rewards are known."""
        self.tasks: dict[str, Counter[str]] = {}
        """For each instruction: how many episodes had each `success_label`."""
        self.outcomes: Counter[str] = Counter()
        self.endings: Counter[str] = Counter()
        self.sources: Counter[str] = Counter()
        """How many actions each source chose."""
        self.versions: set[int] = set()

    @property
    def frames(self) -> int:
        return self.columns["action"].count

    def add(self, label: str, episode: Episode) -> None:
        self.columns["action"].add(episode.actions)
        self.columns["state"].add(episode.states[: len(episode)])
        self.lengths.append(len(episode))
        self.outcomes[success_label(episode)] += 1
        for instruction in dict.fromkeys(episode.instructions):
            self.tasks.setdefault(instruction, Counter())[success_label(episode)] += 1
        self.endings[episode.ending] += 1
        for source in Source:
            if count := int((episode.sources == source).sum()):
                self.sources[source.name.lower()] += count
        if episode.rewards is not None:
            self.returns.append(float(episode.rewards.sum(dtype=float)))
        if episode.policy_version is not None:
            self.versions.add(episode.policy_version)
        if (stamps := episode.extras.get("timestamp")) is not None and stamps.size == len(stamps):
            self.timestamps.add(label, stamps)

    def commonest_tasks(self) -> list[str]:
        return sorted(self.tasks, key=lambda task: -self.tasks[task].total())

    def overview(self) -> dict[str, str]:
        """For people, by heading."""
        fps, lengths, returns = self.spec.control_hz, self.lengths, self.returns
        seconds = self.frames / fps
        time = f"{seconds:.3g} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
        lines = {
            "Episodes": f"{len(lengths):,}, of {_span(min(lengths), max(lengths))} steps",
            "Frames": f"{self.frames:,} at {fps:g} a second, or {time}",
            "Cameras": ", ".join(map(str, self.spec.cameras)) or "none",
            "Success": _counts(self.outcomes),
            "Endings": _counts(self.endings),
            "Returns": "unknown",
            "Actions by": _counts(self.sources),
        }
        if returns:
            some = f", in {counted(len(returns), 'episode')}" * (len(returns) < len(lengths))
            mean = f", {np.mean(returns):.4g} on average" * (min(returns) < max(returns))
            lines["Returns"] = f"{_span(min(returns), max(returns))}{mean}{some}"
        if self.versions:
            lines["Policy versions"] = _span(min(self.versions), max(self.versions))
        return lines

    def findings(self) -> Iterator[str]:
        """A warning for each property of the data that may harm training."""
        for part, columns in self.columns.items():
            if constant := columns.constant:
                names = [f"{columns.names[i]} = {columns.low[i]:.4g}" for i in constant[:_LISTED]]
                yield (
                    f"The {part} is constant in {len(constant)} of "
                    f"{counted(len(columns.names), 'dimension')}: {', '.join(names)}"
                    f"{' and more' * (len(constant) > _LISTED)}."
                )
        yield from self.timestamps.findings()

    def disagreements(self, declared: DeclaredStats) -> Iterator[str]:
        """A sentence on each stored total or statistic that is not that of the frames."""
        totals = {
            "episodes": (declared.episodes, len(self.lengths)),
            "frames": (declared.frames, self.frames),
        }
        for name, (claimed, found) in totals.items():
            if claimed not in (None, found):
                yield f"Its metadata claims {claimed:,} {name}, and {found:,} were read."
        for part, columns in self.columns.items():
            if stored := declared.statistics.get(part):
                yield from _differences(part, columns, stored)


def _differences(part: str, columns: ColumnStats, stored: dict[str, list[float]]) -> Iterator[str]:
    computed, size = columns.summary(), len(columns.names)
    span, largest = columns.high - columns.low, np.maximum(abs(columns.low), abs(columns.high))
    for name in (name for name in _TOLERANCES if name in stored):
        claimed, found = np.array(stored[name], float), np.array(computed[name])
        if claimed.shape != found.shape:
            yield f"The stored {name} of the {part} has {claimed.size} numbers, and needs {size}."
            continue
        tolerance = _TOLERANCES[name] * span + 1e-5 * largest + 1e-7
        if name == "std":  # It may be divided by n - 1, or be summed from squares in float32.
            tolerance += found / max(columns.count - 1, 1) + 1e-3 * largest
        errors = np.nan_to_num(abs(claimed - found) / tolerance, nan=np.inf)
        if wrong := int((errors > 1).sum()):
            worst = errors.argmax()
            yield (
                f"The stored {name} of the {part} is wrong in {wrong} of "
                f"{counted(size, 'dimension')}: for {columns.names[worst]} it is "
                f"{claimed[worst]:.5g}, and the frames give {found[worst]:.5g}."
            )


def success_label(episode: Episode) -> str:
    return "unknown" if episode.success is None else "succeeded" if episode.success else "failed"


def _span(low: float, high: float) -> str:
    ends = dict.fromkeys(f"{x:,}" if isinstance(x, int) else f"{x:.4g}" for x in (low, high))
    return " to ".join(ends)


def _counts(counts: Counter[str]) -> str:
    if set(counts) == {"unknown"}:
        return "unknown"
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
