"""The page of `score`: each curve beside its playing video. It is one file."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
from numpy.typing import NDArray

from algos.reports.charts import colour
from algos.reports.markup import bullets, page, video
from algos.reports.score_curves import Axes, ProgressCurve
from vla.files import to_json
from vla.words import counted

PROGRESS, DONE = colour(0), colour(1)
_VERDICTS = {True: ("succeeded", colour(2)), False: ("failed", colour(3)), None: ("", PROGRESS)}
_LINES = 200
_STYLE = """<style>
li, h3, .words { overflow-wrap: anywhere } .words { font-size: 1.3em; margin: 0 0 .2em }
h1 { margin-bottom: .2em } h3 { margin: 1.6em 0 0 } h3 + p { margin: .2em 0 }
.facts { margin: 1em 0 1.5em } .facts small { display: block; max-width: 15em }
.play { display: grid; gap: 1.5em; grid-template-columns: 1fr 1fr; margin-top: .6em }
.play video { max-height: 70vh; background: #000; border-radius: 4px }
.chart { display: flex; flex-direction: column; min-height: 240px }
.chart p.row { margin: 0; column-gap: 1.5em; font-variant-numeric: tabular-nums }
.plot { position: relative; flex: 1; margin: 1.2em .8em 1.8em 3.2em }
.plot svg { position: absolute; width: 100%; height: 100%; overflow: visible }
.plot svg * { vector-effect: non-scaling-stroke; stroke-linecap: round }
.plot small { position: absolute; white-space: nowrap }
.level { right: 100%; translate: -.6em -50% } .time { top: 100%; translate: -50% .3em }
.play .plot { cursor: crosshair } .many { height: 300px } .many polyline { stroke-width: 1.2 }
.play .plot::after { content: ""; position: absolute; top: 0; bottom: 0; left: var(--now, 0);
  border-left: 1.5px solid CanvasText }
@media (max-width: 720px) { .play { grid-template-columns: 1fr } }
</style>"""
_SCRIPT = """<script>
for (const play of document.querySelectorAll(".play")) {
  const video = play.querySelector("video"), plot = play.querySelector(".plot");
  const {seconds, ...rows} = JSON.parse(play.dataset.curve), span = seconds.at(-1) || 1;
  let waiting;
  const follow = () => {
    const now = Math.min(video.currentTime, span);
    const row = Math.max(seconds.findLastIndex(time => time <= now + 0.001), 0);
    plot.style.setProperty("--now", `${100 * now / span}%`);
    for (const output of play.querySelectorAll("output")) {
      const value = rows[output.name][row];
      output.textContent = value === null ? "unreadable" : `${Math.round(100 * value)}%`;
    }
    cancelAnimationFrame(waiting);
    if (!video.paused) waiting = requestAnimationFrame(follow);
  };
  video.onplay = video.ontimeupdate = follow;
  plot.onpointerdown = plot.onpointermove = event => {
    if (!event.buttons) return;
    event.preventDefault();
    const box = plot.getBoundingClientRect();
    video.pause();
    video.currentTime = Math.max(event.clientX - box.left, 0) / box.width * span;
    follow();
  };
  follow();
}
</script>"""
_VOC = "1 if progress only rises, and 0 if it has no order"
_VROC = "1 if it only falls when played backwards"
_HINT = "Click or drag on a curve to go to that moment."


def single(curve: ProgressCurve, film: bytes, about: str, notes: Sequence[str]) -> str:
    facts = [("Progress at the end", _figure(curve.final, ".0%"), "")]
    if curve.threshold is not None:
        when = "never" if curve.done_seconds is None else f"{curve.done_seconds:.1f} s"
        facts.append(("Called done", when, f"from a probability of {curve.threshold:.0%}"))
    facts += [("VOC", _figure(curve.voc), _VOC), ("VROC", _figure(curve.vroc), _VROC)]
    judged = f"{len(curve.frames):,} were judged"
    lead = (
        f'{_STYLE}<p class="words">“{escape(curve.instruction)}”</p>'
        f"<small>{escape(about)}; {judged}. {_HINT}</small>"
        f"{_facts(facts, curve.unreadable)}{_play(curve, film)}{_SCRIPT}"
    )
    return page(curve.name, lead, {"Notes": bullets(notes[:_LINES])})


def several(
    name: str,
    about: str,
    summary: Mapping[str, Any],
    curves: Sequence[ProgressCurve],
    shown: Sequence[tuple[ProgressCurve, bytes]],
) -> str:
    """`summary` is what `overall` gave, with "notes" and "skipped"."""
    won, lost = summary["successes"], summary["failures"]
    verdicts = f"{won:,} succeeded and {lost:,} failed" if won + lost else "with no verdicts"
    errors = f"{summary['false_done']} wrongly called done, and {summary['missed_done']} missed"
    facts = [
        ("Episodes", f"{len(curves):,}", verdicts),
        ("VOC of the successes" if won else "VOC", _figure(summary["voc"]), _VOC),
        ("VROC", _figure(summary["vroc"]), _VROC),
        ("Success AUC", _figure(summary["success_auc"]), "1 if successes end above all failures"),
        ("Done agrees with the verdict", _figure(summary["done_agreement"], ".1%"), errors),
    ]
    lead = f"{_STYLE}<small>{escape(about)}</small>{_facts(facts, summary['unreadable'])}"
    episodes = "".join(_heading(curve) + _play(curve, film) for curve, film in shown)
    choice = f"{len(shown):,} of {len(curves):,}. show= and only.episodes= choose others. {_HINT}"
    notes = [*summary["notes"], *(f"Left out {why}" for why in summary["skipped"])]
    sections = {
        "Notes": bullets(notes[:_LINES]),
        "Progress": _overview(curves),
        "Episodes": episodes and f"<small>{choice}</small>{episodes}{_SCRIPT}",
    }
    return page(name, lead, sections)


def _heading(curve: ProgressCurve) -> str:
    word, ink = _VERDICTS[curve.success]
    facts = [escape(curve.name), word and f'<span style="color:{ink}">{word}</span>']
    if curve.threshold is not None and curve.found.readable.any():
        when = curve.done_seconds
        called = "never called done" if when is None else f"called done at {when:.1f} s"
        facts.append(f"<b>wrongly {called}</b>" if curve.agrees is False else called)
    facts += [(voc := _figure(curve.voc)) and f"VOC {voc}"]
    return f"<h3>“{escape(curve.instruction)}”</h3><p>{' · '.join(filter(None, facts))}</p>"


def _play(curve: ProgressCurve, film: bytes) -> str:
    axes, found, numbers = Axes([curve]), curve.found, curve.summary()
    keys = [_key(PROGRESS, 'progress <b><output name="progress"></output></b>')]
    marks = _lines(axes, curve, found.progress, PROGRESS)
    if found.done is not None:
        keys.append(_key(DONE, 'probability of done <b><output name="done"></output></b>'))
        marks = f'<g opacity=".8">{_lines(axes, curve, found.done, DONE)}</g>{marks}'
    if curve.done_seconds is not None:
        x = 1000 * curve.done_seconds / axes.span
        marks += f'<path stroke="{DONE}" stroke-dasharray="4 4" d="M{x:.1f} 0V1000"/>'
    if curve.unreadable:
        keys.append(f"<small>{counted(curve.unreadable, 'unreadable frame')}</small>")
    data = escape(to_json({key: numbers[key] for key in ("seconds", "progress", "done")}))
    return f'<div class="play" data-curve="{data}">{video(film)}{_chart(axes, keys, marks)}</div>\n'


def _overview(curves: Sequence[ProgressCurve]) -> str:
    drawn = curves[:: math.ceil(len(curves) / _LINES)]
    axes, verdicts = Axes(drawn), {curve.success for curve in drawn}
    keys = [
        _key(ink, word or "no verdict") for v, (word, ink) in _VERDICTS.items() if v in verdicts
    ]
    keys += [f"<small>{len(drawn):,} of {len(curves):,}</small>"] * (len(drawn) < len(curves))
    marks = "".join(
        f'<g opacity=".55"><title>{escape(curve.name)}</title>'
        f"{_lines(axes, curve, curve.found.progress, _VERDICTS[curve.success][1])}</g>"
        for curve in drawn
    )
    return _chart(axes, keys, marks, "many")


def _chart(axes: Axes, keys: Sequence[str], marks: str, kind: str = "") -> str:
    grid = "".join(f"M0 {1000 * axes.down(level):.0f}H1000" for level in axes.levels)
    labels = [
        f'<small class="level" style="top:{axes.down(level):.1%}">{level:.0%}</small>'
        for level in axes.levels
    ] + [
        f'<small class="time" style="left:{time / axes.span:.1%}">{time:g} s</small>'
        for time in axes.times
    ]
    return (
        f'<div class="chart {kind}"><p class="row">{"".join(keys)}</p><div class="plot">'
        '<svg viewBox="0 0 1000 1000" preserveAspectRatio="none" role="img" aria-label="Progress">'
        f'<path class="grid" d="{grid}"/>{marks}</svg>{"".join(labels)}</div></div>'
    )


def _lines(axes: Axes, curve: ProgressCurve, values: NDArray[np.float32], ink: str) -> str:
    runs = (
        " ".join(f"{x:.1f},{y:.0f}" for x, y in 1000 * own) for own in axes.stretches(curve, values)
    )
    return "".join(f'<polyline stroke="{ink}" points="{points}"/>' for points in runs)


def _key(ink: str, words: str) -> str:
    return f'<span><b style="color:{ink}">●</b> {words}</span>'


def _facts(facts: Sequence[tuple[str, str, str]], unreadable: int) -> str:
    """Each has a title, a figure and a remark. One with no figure is left out."""
    facts = [*facts, ("Unreadable", f"{unreadable:,}" * bool(unreadable), "replies, left out")]
    cells = (f"<div>{a}<big>{b}</big><small>{c}</small></div>" for a, b, c in facts if b)
    return f'<div class="row facts">{"".join(cells)}</div>'


def _figure(value: float, form: str = ".2f") -> str:
    return "" if math.isnan(value) else format(value, f"z{form}")
