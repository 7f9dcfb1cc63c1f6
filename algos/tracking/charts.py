"""Charts as inline SVG, so that a report needs no script and no network."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from algos.evaluation import Evaluation

_WIDTH, _HEIGHT = 440, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 22, 10, 40
_MAX_POINTS = 500
_FILLS = ("#2a78d6", "#a3b1c2")
"""Of the last series of bars, and of the one before."""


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


def bar_chart(title: str, series: Mapping[str, Mapping[str, Evaluation]]) -> str:
    """Success with its interval, for the same names in one or two `series`. A whole SVG file."""
    names, width, top, floor = list(next(iter(series.values()))), 560, 34, 230
    slot = (width - _LEFT - _RIGHT) / len(names)
    bar = 0.7 * slot / len(series)

    def down(share: float) -> str:
        return f"{floor - (floor - top) * share:.1f}"

    parts = [
        f'<path stroke="#8884" d="M{_LEFT} {down(y)}H{width - _RIGHT}"/>'
        f'<text x="{_LEFT - 6}" y="{down(y - 0.02)}" text-anchor="end">{y:.0%}</text>'
        for y in ticks(0, 1)
    ]
    for place, name in enumerate(names):
        x = _LEFT + slot * (place + 0.5)
        parts.append(
            f'<text x="{x:.1f}" y="{floor + 18}" text-anchor="middle">{escape(name)}</text>'
        )
    for number, (label, results) in enumerate(series.items()):
        fill, key = _FILLS[(len(series) - 1 - number) % 2], _LEFT + 130 * number
        parts.append(
            f'<rect x="{key}" y="6" width="12" height="12" fill="{fill}"/>'
            f'<text x="{key + 18}" y="17">{escape(label)}</text>'
        )
        for place, own in enumerate(results[name] for name in names):
            x = _LEFT + slot * (place + 0.15) + bar * number
            height, low, high = down(own["success"]), down(own["low"]), down(own["high"])
            parts.append(
                f'<path fill="{fill}" d="M{x:.1f} {floor}V{height}h{bar:.1f}V{floor}"/>'
                f'<path stroke="#555" d="M{x + bar / 2:.1f} {low}V{high}"/>'
            )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} 256" '
        f'role="img" aria-label="{escape(title)}" font-family="sans-serif" font-size="13" '
        f'fill="#777">{"".join(parts)}</svg>'
    )


def ticks(low: float, high: float) -> list[float]:
    """Two to seven round numbers, evenly spaced, that span `low` to `high`."""
    span = high - low if high - low > 1e-12 else 1.0
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = next(power * n for n in (1, 2, 5, 10, 20) if span / (power * n) <= 5)
    first = math.floor(low / step)
    return [i * step for i in range(first, max(math.ceil(high / step), first + 1) + 1)]
