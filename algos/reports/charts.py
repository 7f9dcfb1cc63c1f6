"""Charts as inline SVG, so that a report needs no script and no network."""

import math
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from algos.evaluation import Evaluation

Points = Sequence[tuple[float, float]]
_WIDTH, _HEIGHT = 440, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 22, 10, 40
_MAX_POINTS = 500
_FILLS = ("#2a78d6", "#a3b1c2")
"""Of the last series of bars, and of the one before."""
_INKS = ("#2a78d6", "#e8801a", "#1d9e75", "#d6408b", "#8a63d2", "#b59a00", "#18a8c4", "#8c5a3c")


def colour(number: int) -> str:
    """One for each series. Beyond the palette, hues are the golden angle apart."""
    return _INKS[number] if number < len(_INKS) else f"hsl({137.5 * number % 360:.0f} 55% 50%)"


def line_chart(title: str, x_label: str, points: Points, *, share: bool = False) -> str:
    """A figure, or nothing if there are no points. A `share` is drawn from 0% to 100%."""
    return lines_chart(title, x_label, [(colour(0), points)], share=share)


def lines_chart(
    title: str, x_label: str, lines: Sequence[tuple[str, Points]], *, share: bool = False
) -> str:
    """The same for several lines, each with its colour."""
    lines = [
        (ink, own[::-1][:: math.ceil(len(own) / _MAX_POINTS)][::-1]) for ink, own in lines if own
    ]
    if not lines:
        return ""
    xs, ys = zip(*(point for _, own in lines for point in own), strict=True)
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
        f'<text x="{across(x):.1f}" y="{_HEIGHT - 24}" text-anchor="middle">{_short(x)}</text>'
        for x in x_ticks
    ]
    for ink, own in lines:
        line = " ".join(f"{across(x):.1f},{down(y):.1f}" for x, y in own)
        parts.append(
            f'<polyline stroke="{ink}" points="{line}"/><circle fill="{ink}" '
            f'cx="{across(own[-1][0]):.1f}" cy="{down(own[-1][1]):.1f}" r="3"/>'
        )
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}"
        f'<text x="{across(x_ticks[-1] / 2)}" y="{_HEIGHT - 5}" text-anchor="middle">'
        f"{escape(x_label)}</text></svg></figure>"
    )


def sparkline(shares: Sequence[float]) -> str:
    """A curve from 0% to 100% that fits in a line of text, as the means of up to 20 stretches."""
    if len(shares) < 2:
        return ""
    means = [part.mean() for part in np.array_split(shares, min(len(shares), 20))]
    line = " ".join(
        f"{120 * n / (len(means) - 1):.0f},{21 - 20 * y:.1f}" for n, y in enumerate(means)
    )
    return (
        '<svg width="120" height="22" role="img" aria-label="success over training">'
        f'<path class="grid" d="M0 1H120M0 21H120"/><path fill="none" stroke="{colour(0)}" '
        f'stroke-width="1.5" d="M{line}"/></svg>'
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
