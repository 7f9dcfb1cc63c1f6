"""The geometry of line charts. They are inline SVG, so a report needs no script or network."""

import math
from collections.abc import Sequence

import numpy as np

from algos.reports.markup import colour, render

Points = Sequence[tuple[float, float]]
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 418, 10, 180
"""The edges of the plot area in line_chart.html."""
_MAX_POINTS = 500


def line_chart(title: str, x_label: str, points: Points, *, percent: bool = False) -> str:
    """A figure, or nothing if there are no points. With `percent`, y runs from 0% to 100%."""
    return lines_chart(title, x_label, [(colour(0), points)], percent=percent)


def lines_chart(
    title: str, x_label: str, lines: Sequence[tuple[str, Points]], *, percent: bool = False
) -> str:
    """The same for several lines, each with its colour."""
    lines = [(c, xy[::-1][:: math.ceil(len(xy) / _MAX_POINTS)][::-1]) for c, xy in lines if xy]
    if not lines:
        return ""
    xs, ys = zip(*(point for _, xy in lines for point in xy), strict=True)
    x_ticks = ticks(0, max(xs))
    y_ticks = ticks(0, 1) if percent else ticks(min(0, *ys), max(0, *ys))

    def pixel(x: float, y: float) -> tuple[float, float]:
        across, down = x / x_ticks[-1], (y_ticks[-1] - y) / (y_ticks[-1] - y_ticks[0])
        return _LEFT + (_RIGHT - _LEFT) * across, _TOP + (_BOTTOM - _TOP) * down

    return render(
        "line_chart.html",
        title=title,
        x_label=x_label,
        x_ticks=[(pixel(x, 0)[0], _short(x)) for x in x_ticks],
        y_ticks=[(pixel(0, y)[1], format(y, ".0%" if percent else ".3g")) for y in y_ticks],
        lines=[(color, [pixel(*point) for point in xy]) for color, xy in lines],
    )


def sparkline(rates: Sequence[float]) -> str:
    """The points, within 120 x 22 pixels, of the means of up to 20 equal parts of `rates`."""
    if len(rates) < 2:
        return ""
    means = [part.mean() for part in np.array_split(rates, min(len(rates), 20))]
    return " ".join(
        f"{120 * n / (len(means) - 1):.0f},{21 - 20 * y:.1f}" for n, y in enumerate(means)
    )


def _short(tick: float) -> str:
    """Six digits would not fit under the axis."""
    unit, letter = (1e6, "M") if tick >= 1e6 else (1e3, "k") if tick >= 1e4 else (1, "")
    return f"{tick / unit:,.10g}{letter}"


def ticks(low: float, high: float) -> list[float]:
    """Two to seven round numbers, evenly spaced, that span `low` to `high`."""
    span = high - low if high - low > 1e-12 else 1.0
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = next(power * n for n in (1, 2, 5, 10, 20) if span / (power * n) <= 5)
    first = math.floor(low / step)
    return [i * step for i in range(first, max(math.ceil(high / step), first + 1) + 1)]
