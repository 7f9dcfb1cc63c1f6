"""Line charts as inline SVG, so that a report needs no script and no network."""

import math
from collections.abc import Sequence
from html import escape

_WIDTH, _HEIGHT = 440, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 22, 10, 40
_MAX_POINTS = 500


def line_chart(
    title: str, x_label: str, points: Sequence[tuple[float, float]], *, share: bool = False
) -> str:
    """A figure, or nothing if there are no points. A `share` is drawn from 0% to 100%."""
    if not points:
        return ""
    points = points[::-1][:: math.ceil(len(points) / _MAX_POINTS)][::-1]
    xs, ys = zip(*points, strict=True)
    x_ticks = ticks(0, max(xs))
    y_ticks = ticks(0, 1) if share else ticks(min(0, *ys), max(0, *ys))

    def across(x: float) -> float:
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * x / x_ticks[-1]

    def down(y: float) -> float:
        return _TOP + (_HEIGHT - _TOP - _BOTTOM) * (y_ticks[-1] - y) / (y_ticks[-1] - y_ticks[0])

    parts = [
        f'<path class="grid" d="M{_LEFT} {down(y):.1f}H{_WIDTH - _RIGHT}"/>'
        f'<text x="{_LEFT - 6}" y="{down(y) + 4:.1f}" text-anchor="end">'
        f"{format(y, '.0%' if share else '.3g')}</text>"
        for y in y_ticks
    ]
    parts += [
        f'<text x="{across(x):.1f}" y="{_HEIGHT - 24}" text-anchor="middle">{x:,.10g}</text>'
        for x in x_ticks
    ]
    line = " ".join(f"{across(x):.1f},{down(y):.1f}" for x, y in points)
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f'{"".join(parts)}<polyline points="{line}"/>'
        f'<circle cx="{across(xs[-1]):.1f}" cy="{down(ys[-1]):.1f}" r="3"/>'
        f'<text x="{across(x_ticks[-1] / 2)}" y="{_HEIGHT - 5}" text-anchor="middle">'
        f"{escape(x_label)}</text></svg></figure>"
    )


def ticks(low: float, high: float) -> list[float]:
    """Two to seven round numbers, evenly spaced, that span `low` to `high`."""
    span = high - low if high - low > 1e-12 else 1.0
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = next(power * n for n in (1, 2, 5, 10, 20) if span / (power * n) <= 5)
    first = math.floor(low / step)
    return [i * step for i in range(first, max(math.ceil(high / step), first + 1) + 1)]
