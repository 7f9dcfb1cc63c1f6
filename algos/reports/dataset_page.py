"""A page to browse a dataset in. It is one file, which holds its own curves and videos."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from algos.reports.charts import colour
from algos.reports.markup import bullets, headline, page, table, video
from algos.tracking.progress import duration
from vla.data.dataset import Dataset, Frames
from vla.data.episode import Episode, Source
from vla.data.statistics import ColumnStats, DatasetStats, success_label
from vla.data.video import Encoding, Frame, encode
from vla.errors import HoneError
from vla.files import user_path
from vla.spec import Camera
from vla.words import counted

_MARK = "<!-- hone inspect-dataset -->\n"
_SIDE, _MAX_FPS = 320, 30
_POINTS, _CURVES, _ROWS, _BINS = 400, 64, 200, 24
_STYLE = """<style>
li, summary span { overflow-wrap: anywhere } li { margin: .2em 0 }
.episode { border-bottom: 1px solid var(--line) }
.episode summary, .heads { display: grid; gap: 1em; padding: .4em .5em;
  grid-template-columns: 13em minmax(0, 1fr) 4em 11em 4em }
.heads { font-weight: bold; border-bottom: 1px solid var(--line) }
.episode summary { cursor: pointer }
.episode summary:hover, .episode[open] summary { background: #2a78d622 }
.episode summary::marker { content: "" } .succeeded { color: #1d9e75 } .failed { color: #d6408b }
.play { display: grid; gap: 1.5em; grid-template-columns: 2fr 3fr; padding: 1em .5em }
.play > div:first-child { position: sticky; top: 1em; align-self: start; overflow-wrap: anywhere }
.absent { border: 1px dashed var(--soft); color: var(--soft); margin: 0; padding: 2em 1em }
.curves { display: grid; gap: .5em 1em; align-content: start; align-items: end;
  grid-template-columns: repeat(auto-fit, minmax(var(--least), 1fr)) }
.curves small { display: flex; justify-content: space-between; gap: 0 .5em; flex-wrap: wrap }
.curves small span:first-child { overflow-wrap: anywhere; color: CanvasText }
.curve { position: relative; background: #8881; cursor: crosshair }
.curve svg { display: block; width: 100%; height: 42px }
.curve polyline { stroke-width: 1.4; vector-effect: non-scaling-stroke }
.curve::after { content: ""; position: absolute; top: 0; bottom: 0; left: var(--now, 0);
  border-left: 1px solid var(--soft); display: var(--cursor, none) }
.numbers { overflow-x: auto; font-variant-numeric: tabular-nums; margin-bottom: 1em }
.numbers td { white-space: nowrap }
.bins { display: flex; align-items: end; gap: 2px; height: 120px }
.bins i { flex: 1; background: var(--accent) } .bins + small { display: flex;
  justify-content: space-between; border-top: 1px solid var(--line) }
@media (max-width: 720px) { .play { grid-template-columns: 1fr } .heads { display: none }
  .play > div:first-child { position: static } .episode summary { display: flex; flex-wrap: wrap;
  row-gap: 0 } }
</style>"""
_SCRIPT = """<script>
for (const episode of document.querySelectorAll(".episode")) {
  const video = episode.querySelector("video");
  if (!video) continue;
  const follow = () => {
    episode.style.setProperty("--now", `${100 * video.currentTime / video.duration}%`);
    episode.style.setProperty("--cursor", "block");
    if (!video.paused) requestAnimationFrame(follow);
  };
  video.onplay = video.onseeked = follow;
  episode.ontoggle = () => episode.open ? video.play().catch(() => {}) : video.pause();
  for (const curve of episode.querySelectorAll(".curve")) curve.onclick = event => {
    const box = curve.getBoundingClientRect();
    video.pause();
    video.currentTime = (event.clientX - box.left) / box.width * (video.duration || 0);
  };
}
</script>"""


def claim(out: str) -> Path:
    """The page's file, unless something that is no such page is there."""
    file = user_path(out)
    if file.suffix.lower() not in (".html", ".htm"):
        file /= "report.html"
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as there:
                there.seek(-len(_MARK), os.SEEK_END)
                if there.read() == _MARK.encode():
                    return file
    if os.path.lexists(file):
        raise HoneError(
            f"{file} exists, and inspect-dataset did not write it. Choose another out=."
        )
    return file


def whole(
    dataset: Dataset,
    survey: DatasetStats,
    findings: Sequence[str],
    episodes: Sequence[str],
    filters: Sequence[str],
) -> str:
    """`episodes` are what `episode` gave. The rest is text."""
    fps, verdicts, count = survey.spec.control_hz, survey.verdicts, len(survey.lengths)
    facts = {
        "Episodes": f"{count:,}",
        "Frames": f"{survey.frames:,}",
        "Rate": f"{fps:.4g} Hz" if dataset.has_rate else "Unknown",
        "Time": duration(survey.frames / fps),
    }
    if judged := count - verdicts["unknown"]:
        facts["Succeeded"] = f"{verdicts['succeeded']:,} of {judged:,}"
    about = escape(" · ".join([dataset.format, *filters]))
    heads = "".join(f"<span>{h}</span>" for h in ("Name", "Task", "Steps", "Outcome", "Return"))
    tasks = [
        [escape(task) or "<small>none</small>", *map(str, (own.total(), *_judged(own)))]
        for task, own in sorted(survey.tasks.items(), key=lambda item: -item[1].total())
    ]
    contents = [[title, escape(text)] for title, text in survey.overview().items()]
    read = [[escape(part), escape(column)] for part, column in dataset.mapping.items()]
    sections = {
        "Findings": bullets([*findings, *dataset.notes, *dataset.skip_log().splitlines()][:_ROWS]),
        "Episodes": (
            f"<p><small>{len(episodes):,} of {count:,}. Click one to play it, and a curve to go to "
            "that moment. show= and only.episodes= choose others.</small></p>"
            f'<div class="heads">{heads}</div>{"".join(episodes)}{_SCRIPT}'
        )
        * bool(episodes),
        "Contents": (
            f'<div class="tiles wide">{table(["Of", "It holds"], contents)}<div>'
            f"{_histogram('Steps in an episode', survey.lengths)}"
            f"{_histogram('Return of an episode', survey.returns)}</div></div>"
        ),
        "Tasks": _table(["Instruction", "Episodes", "Succeeded", "Failed"], tasks),
        "Actions": _dimensions(survey.columns["action"]),
        "State": _dimensions(survey.columns["state"]),
        "How it was read": _table(["Part", "From"], read),
    }
    lead = f"{_STYLE}<p><small>{about}</small></p>{headline(facts)}"
    return page(Path(os.path.abspath(dataset.path)).name, lead, sections) + _MARK


def episode(
    dataset: Dataset, number: int, shown: Episode, seen: bytes | str | None, first: bool
) -> str:
    """A row that opens. `seen` is its video, or why that is missing."""
    spec, outcome = dataset.spec, success_label(shown)
    ending = {"terminated": "ended", "truncated": "timed out", "unknown": ""}[shown.ending]
    told = [f'<span class="{outcome}">{outcome}</span>'] * (shown.success is not None)
    cells = (
        escape(dataset.labels[number].removesuffix(".safetensors")),
        escape(shown.full_instruction),
        f"{len(shown):,}",
        ", ".join(told + [ending] * bool(ending and not shown.success)) or "<small>unknown</small>",
        "" if shown.rewards is None else f"{shown.rewards.sum(dtype=float):.4g}",
    )
    taken = shown.sources == Source.OPERATOR
    shade = _shade(taken) if taken.any() and not taken.all() else ""
    moving = np.flatnonzero(shown.actions.min(0) < shown.actions.max(0)).tolist()
    still = [
        f"{n} = {shown.actions[0, i]:.3g}"
        for i, n in enumerate(spec.action.names)
        if i not in moving
    ]
    curves = [] if shown.rewards is None else [_curve("reward", shown.rewards, colour(2), shade)]
    for i in moving[:_CURVES]:
        curves.append(_curve(spec.action.names[i], shown.actions[:, i], colour(0), shade))
    more = f" and {len(still) - 8} more" * (len(still) > 8)
    remarks = [
        f"Cameras: {', '.join(c.name for c in spec.cameras)}." * isinstance(seen, bytes),
        f"Policy version {shown.policy_version}." * (shown.policy_version is not None),
        f"An operator acted in {counted(int(taken.sum()), 'step')}, in orange." * bool(shade),
        "Its rewards are unknown." * (shown.rewards is None),
        f"Constant here: {', '.join(still[:8])}{more}." * bool(still),
        f"Only the first {_CURVES} dimensions that move are drawn." * (len(moving) > _CURVES),
    ]
    remark = escape(" ".join(filter(None, remarks)))
    if isinstance(seen, bytes):
        view = video(seen, autoplay=False)
    else:
        why = f"The video is missing: {seen}" if seen else "No camera was read."
        view = f'<p class="absent">{escape(why)}</p>'
    return (
        f'<details class="episode" name="episode"{" open" * first}>'
        f"<summary>{''.join(f'<span>{cell}</span>' for cell in cells)}</summary>"
        f'<div class="play"><div>{view}<small>{remark}</small></div>'
        f'<div class="curves" style="--least:{190 if len(curves) > 14 else 240}px">'
        f"{''.join(curves)}</div></div></details>\n"
    )


def film(dataset: Dataset, shown: Episode, count: int) -> bytes:
    """Of its first `count` steps."""
    rows = range(len(shown.frame_steps))
    frames = ({name: own[row] for name, own in shown.frames.items()} for row in rows)
    return film_of(dataset, shown, frames, count)


def film_of(dataset: Dataset, shown: Episode, frames: Frames, count: int | None = None) -> bytes:
    """The same from `frames`, of which it holds one at a time."""
    cameras, fps = dataset.layout.cameras, dataset.spec.control_hz
    stride = math.ceil(fps / _MAX_FPS - 0.01) or 1
    steps = np.arange(0, count or len(shown), stride)
    repeats = np.bincount(np.searchsorted(shown.frame_steps, steps, "right").clip(1) - 1)

    def pictures() -> Iterator[Frame]:
        for times, own in zip(repeats.tolist(), frames, strict=False):
            if times:
                yield from [mosaic(cameras, (own[c.name] for c in cameras), _SIDE)] * times

    return encode(pictures(), max(fps / stride, 0.1), Encoding("h264", 28, 30))


def mosaic(cameras: Sequence[Camera], frames: Iterable[Frame], side: int) -> Frame:
    """The cameras side by side, in their own proportions, and with the even sides H.264 needs."""

    def size(camera: Camera) -> tuple[int, int]:
        scale = side / max(camera.height, camera.width)
        scale = scale if scale < 1 else int(scale)
        return max(round(camera.width * scale), 1), max(round(camera.height * scale), 1)

    sizes, across = [size(camera) for camera in cameras], math.ceil(len(cameras) ** 0.5)
    width, height = (max(sides) + max(sides) % 2 for sides in zip(*sizes, strict=True))
    picture = np.zeros((math.ceil(len(cameras) / across) * height, across * width, 3), np.uint8)
    for place, (frame, (w, h)) in enumerate(zip(frames, sizes, strict=True)):
        top, left = place // across * height, place % across * width
        small = cv2.resize(frame, (w, h), interpolation=cv2.INTER_AREA)
        picture[top : top + h, left : left + w] = small
    return picture


def _curve(name: str, values: NDArray[np.float32], ink: str, shade: str) -> str:
    """Scaled to its own range. A long one keeps each stretch's extremes, so that spikes show."""
    low, high, steps = float(values.min()), float(values.max()), np.arange(len(values))
    if len(values) > _POINTS:
        stretches = np.array_split(steps, _POINTS // 2)
        steps = np.unique([own[[values[own].argmin(), values[own].argmax()]] for own in stretches])
    down = 96 - 92 * (values[steps].astype(float) - low) / (high - low or 1)
    points = " ".join(f"{step + 0.5:g},{y:.0f}" for step, y in zip(steps, down, strict=True))
    return (
        f'<div><small><span title="{escape(name)}">{escape(name)}</span>'
        f"<span>{low:z.3g} to {high:z.3g}</span></small>"
        f'<div class="curve"><svg viewBox="0 0 {len(values)} 100" preserveAspectRatio="none">'
        f'{shade}<polyline stroke="{ink}" points="{points}"/></svg></div></div>'
    )


def _shade(marked: NDArray[np.bool_]) -> str:
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
    spans = "".join(f"M{begin} 0H{end}V100H{begin}" for begin, end in edges)
    return f'<path fill="{colour(1)}" opacity=".25" d="{spans}"/>'


def _histogram(title: str, values: Sequence[float]) -> str:
    if not values or (low := min(values)) + 1e-6 * abs(low) >= (high := max(values)):
        return ""
    bins = min(_BINS, int(high - low) + 1) if isinstance(low, int) else _BINS
    counts, edges = np.histogram(values, bins)
    bars = "".join(
        f'<i style="height:{max(count / counts.max(), 0.02 * bool(count)):.1%}" '
        f'title="{count:,} from {edge:.4g}"></i>'
        for count, edge in zip(counts, edges, strict=False)
    )
    return (
        f'<figure><figcaption>{title}</figcaption><div class="bins">{bars}</div>'
        f"<small><span>{low:.5g}</span><span>{high:.5g}</span></small></figure><br>"
    )


def _dimensions(columns: ColumnStats) -> str:
    measures, constant = columns.measures(), set(columns.constant)

    def spread(i: int) -> str:
        if i in constant:
            return "<small>constant</small>"
        low, high = measures["min"][i], measures["max"][i]
        left, right = (160 * (measures[q][i] - low) / (high - low) for q in ("q01", "q99"))
        return (
            '<svg width="160" height="10"><path class="grid" d="M0 5H160M.5 0V10M159.5 0V10"/>'
            f'<path fill="{colour(0)}" d="M{left:.0f} 1H{right + 1:.0f}V9H{left:.0f}"/></svg>'
        )

    rows = [
        [escape(name), *(f"{own[i]:.4g}" for own in measures.values()), spread(i)]
        for i, name in enumerate(columns.names)
    ]
    body = _table(["Dimension", *measures, "q01 to q99, in the range"], rows)
    sampled = "<small>The quantiles are those of a sample of the frames.</small>"
    return body and f'<div class="numbers">{body}</div>{sampled * (not columns.exact)}'


def _judged(verdicts: dict[str, int]) -> tuple[object, object]:
    return ("", "") if set(verdicts) == {"unknown"} else (verdicts["succeeded"], verdicts["failed"])


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    more = f"<p><small>There are {len(rows) - _ROWS:,} more.</small></p>" * (len(rows) > _ROWS)
    return table(headings, rows[:_ROWS]) + more if rows else ""
