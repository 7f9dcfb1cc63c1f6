"""A reward critic's progress curves, with their metrics and CSV tables."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from algos.reports.charts import ticks
from vla.critics import metrics
from vla.critics.critic import Assessment


@dataclass(frozen=True)
class ProgressCurve:
    name: str
    instruction: str
    frames: NDArray[np.int64]
    """[F]: the numbers of the scored frames. In an episode, their steps."""
    seconds: NDArray[np.float64]
    assessment: Assessment
    """NaN in both rows, where a reply could not be read."""
    threshold: float | None
    done_at: int | None
    """The frame at which the critic calls the task done, if it does."""
    vroc: float
    success: bool | None = None
    """The true success label."""

    @property
    def voc(self) -> float:
        return metrics.voc(self.assessment.progress)

    @property
    def unreadable(self) -> int:
        return int((~self.assessment.readable).sum())

    @property
    def final(self) -> float:
        """The last progress that could be read."""
        known = self.assessment.progress[self.assessment.readable]
        return _rounded(known[-1:])[0] if len(known) else math.nan

    @property
    def done_seconds(self) -> float | None:
        if self.done_at is None:
            return None
        return float(np.interp(self.done_at, self.frames, self.seconds))

    @property
    def agrees(self) -> bool | None:
        """Whether the predicted done matches the success label, if there are both."""
        if self.success is None or self.threshold is None or not self.assessment.readable.any():
            return None
        return self.success == (self.done_at is not None)

    def summary(self) -> dict[str, Any]:
        return {
            "instruction": self.instruction,
            "voc": self.voc,
            "vroc": self.vroc,
            "final_progress": self.final,
            "done_at": self.done_at,
            "threshold": self.threshold,
            "unreadable": self.unreadable,
            "frames": self.frames.tolist(),
            **self.series(),
        }

    def series(self) -> dict[str, list[float] | None]:
        return {
            "seconds": _rounded(self.seconds),
            "progress": _rounded(self.assessment.progress),
            "done": None if self.assessment.done is None else _rounded(self.assessment.done),
        }


def overall(curves: Sequence[ProgressCurve]) -> dict[str, Any]:
    """The summary of a dataset. With no success labels, every episode counts for voc."""
    known = [curve for curve in curves if curve.success is not None]
    good = [curve for curve in known if curve.success] if known else curves
    compared = [curve for curve in curves if curve.agrees is not None]
    wrong = [curve.success for curve in compared if not curve.agrees]
    vocs = [curve.voc for curve in good]
    return {
        "episodes": len(curves),
        "successes": sum(curve.success is True for curve in known),
        "failures": sum(curve.success is False for curve in known),
        "judged_frames": sum(len(curve.frames) for curve in curves),
        "voc": metrics.mean(vocs),
        "voc_episodes": int(np.isfinite(vocs).sum()),
        "vroc": metrics.mean([curve.vroc for curve in good]),
        "success_auc": metrics.auc([c.final for c in known], [bool(c.success) for c in known]),
        "done_agreement": 1 - len(wrong) / len(compared) if compared else math.nan,
        "false_done": wrong.count(False) if compared else None,
        "missed_done": wrong.count(True) if compared else None,
        "unreadable": sum(curve.unreadable for curve in curves),
        "unreadable_episodes": sum(not curve.assessment.readable.any() for curve in curves),
    }


class Axes:
    """Chart positions, as fractions of its width, and of its height from the top."""

    def __init__(self, curves: Sequence[ProgressCurve]) -> None:
        self.span = max(float(curve.seconds[-1]) for curve in curves) or 1.0
        least = min(c.assessment.progress[c.assessment.readable].min(initial=0) for c in curves)
        self.low = max(math.floor(4 * least + 0.05) / 4, -1)
        """Progress has no floor, and what is below -1 is drawn at -1."""
        step = 0.25 if self.low > -0.75 else 0.5
        self.levels = [n * step for n in range(math.ceil(self.low / step), round(1 / step) + 1)]
        self.times = [time for time in ticks(0, self.span) if time <= self.span * 1.001]

    def y(self, level: float) -> float:
        return (1 - min(max(level, self.low), 1)) / (1 - self.low)

    def segments(
        self, curve: ProgressCurve, values: NDArray[np.float32]
    ) -> list[NDArray[np.float64]]:
        """[N, 2] for each run of readable frames. A lone one is there twice, to make a dot."""
        points = np.stack([curve.seconds / self.span, [*map(self.y, values.tolist())]], 1)
        edges = np.flatnonzero(np.diff(curve.assessment.readable, prepend=False, append=False))
        return [points[[*range(begin, end), end - 1]] for begin, end in edges.reshape(-1, 2)]


def curves_csv(curves: Iterable[ProgressCurve]) -> str:
    rows: list[Sequence[object]] = [("name", "frame", "seconds", "progress", "done")]
    for curve in curves:
        series = curve.series()
        done: Sequence[float | None] = series["done"] or [None] * len(curve.frames)
        columns: Any = curve.frames.tolist(), series["seconds"], series["progress"], done
        rows += [(curve.name, *row) for row in zip(*columns, strict=True)]
    return _csv(rows)


def episodes_csv(curves: Iterable[ProgressCurve]) -> str:
    keys = ("instruction", "final_progress", "done_at", "voc", "vroc", "unreadable")
    rows = [(curve.name, curve.success, *map(curve.summary().get, keys)) for curve in curves]
    return _csv([("name", "success", *keys), *rows])


def _csv(rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            return f"'{value}"  # Or a spreadsheet would run it.
        return None if isinstance(value, float) and math.isnan(value) else value

    csv.writer(text := io.StringIO()).writerows([*map(cell, row)] for row in rows)
    return text.getvalue()


def _rounded(values: NDArray[np.floating]) -> list[float]:
    """To the digits that a float32 has."""
    return [float(f"{value:z.7g}") for value in values.tolist()]
