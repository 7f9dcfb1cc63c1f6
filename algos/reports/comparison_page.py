"""The `report.html` and `summary.json` that compare runs, and the folder that holds them."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

from algos.reports.charts import colour, lines_chart
from algos.reports.comparison import RunRecord, by_setting, summarize
from algos.reports.markup import table, write_page
from algos.reports.run_page import rate
from algos.tracking.folder import contents
from algos.tracking.progress import duration
from vla.errors import HoneError
from vla.files import FileLock, cannot_write, check_format, read_json, write_json

FORMAT, VERSION = "hone-comparison", 1
LOCK, SUMMARY, REPORT = ".lock", "summary.json", "report.html"
_RESULTS = ("before", "after", "episodes", "env_steps", "wall_seconds")
_HEADINGS = ("Before RL", "After RL", "RL steps", "Time")
_AXES = (
    ("total_env_steps", 1, "environment steps of RL"),
    ("seconds", 60, "minutes since the start"),
)


def is_comparison(path: Path) -> bool:
    with suppress(HoneError):
        return bool(check_format(read_json(path / SUMMARY), FORMAT, VERSION, path))
    return False


def require_free(out: Path) -> None:
    """Raise unless `out` is new, empty, or holds a comparison."""
    fix = "Nothing was changed. Choose another out=."
    if os.path.lexists(out) and not os.path.isdir(out):
        raise HoneError(f"{out} is not a folder. {fix}")
    if contents(out) - {LOCK} and not is_comparison(out):
        raise HoneError(f"{out} is not empty, and holds no sweep or comparison. {fix}")


def locked_folder(out: Path) -> FileLock:
    """Create and lock `out`, so that a job array's tasks take turns to read the runs and write."""
    require_free(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        return FileLock(out / LOCK)
    except OSError as error:
        raise cannot_write(out, error) from error


def write_comparison(out: Path, entries: Sequence[RunRecord]) -> dict[str, Any]:
    """Write both files into `out`, which is `claimed`, and return the summary."""
    settings = by_setting(entries)
    summary = {
        "format": FORMAT,
        "version": VERSION,
        "finished": all(entry.summary for entry in entries),
        "settings": [
            {"setting": name, **(summarize(own) or {}), "runs": [_run(out, e) for e in own]}
            for name, own in settings.items()
        ],
    }
    write_json(out / SUMMARY, summary)  # First, since it marks the folder as ours.
    done = sum(bool(entry.summary) for entry in entries)
    lead = (
        f"<p>{done} of {len(entries)} runs have finished.</p>{_settings(settings)}"
        "<p><small>Means over the finished runs of each setting. Success is the simulator's "
        "verdict on held-out starts. Its 95% interval covers both Student's over the seeds and "
        "Wilson's over the episodes, so with one seed it says nothing of other seeds.</small></p>"
    )
    sections = {"Curves": _curves(settings), "Runs": _runs(out, settings)}
    write_page(out, lead, sections)
    return summary


def _run(out: Path, entry: RunRecord) -> dict[str, Any]:
    about = {"path": _relative(entry.path, out), "seed": entry.seed, "status": entry.status}
    if entry.summary:
        return about | {key: entry.summary[key] for key in _RESULTS}
    return about | ({"error": entry.failure} if entry.failure else {})


def _relative(path: Path, out: Path) -> str:
    return os.path.relpath(path.resolve(), out.resolve())


def _key(number: int, setting: str) -> str:
    swatch = f'<i class="bar" style="width:1.2em;background:{colour(number)}"></i>'
    return f"{swatch} {escape(setting or 'all runs')}"


def _cells(result: Mapping[str, Any] | None) -> list[str]:
    if not result:
        return [""] * len(_HEADINGS)
    costs = [f"{result['env_steps']:,.0f}", duration(result["wall_seconds"])]
    cells = [rate(result["before"], "<br>"), rate(result["after"], "<br>"), *costs]
    return [f'<span class="whole">{cell}</span>' for cell in cells]


def _settings(settings: Mapping[str, Sequence[RunRecord]]) -> str:
    rows = [
        [
            _key(number, name),
            f"{sum(bool(entry.summary) for entry in own)} of {len(own)}",
            *_cells(summarize(own)),
        ]
        for number, (name, own) in enumerate(settings.items())
    ]
    return table(["Setting", "Finished", *_HEADINGS], rows)


def _curves(settings: Mapping[str, Sequence[RunRecord]]) -> str:
    def points(entry: RunRecord, x: str, unit: float) -> list[tuple[float, float]]:
        pairs = [(row.get(x), row.get("success")) for row in entry.metrics if row["stage"] == "rl"]
        return [(x / unit, y) for x, y in pairs if x is not None and y is not None]

    charts = "".join(
        lines_chart(
            "Success in training, with exploration noise; a line for each run",
            x_label,
            [
                (colour(number), points(entry, x, unit))
                for number, own in enumerate(settings.values())
                for entry in own
            ],
            share=True,
        )
        for x, unit, x_label in _AXES
    )
    keys = "".join(f"<span>{_key(number, name)}</span>" for number, name in enumerate(settings))
    return charts and f'<div class="tiles wide">{charts}</div><p class="row">{keys}</p>'


def _runs(out: Path, settings: Mapping[str, Sequence[RunRecord]]) -> str:
    def name(entry: RunRecord) -> str:
        text = escape(entry.path.resolve().name)
        if not (entry.path / REPORT).is_file():
            return text
        link = quote(os.fsencode(_relative(entry.path / REPORT, out)))
        return f'<a href="{link}">{text}</a>'

    def state(entry: RunRecord) -> str:
        note = entry.failure if entry.status == "failed" else ""
        if entry.status == "unfinished" and entry.metrics:
            note = "at step {step} of {stage}".format_map(entry.metrics[-1])
        return entry.status + (f"<br><small>{escape(note)}</small>" if note else "")

    rows = [
        [
            f"{name(entry)}<br><small>{_key(number, setting)}</small>",
            escape(str(entry.seed)),
            state(entry),
            *_cells(entry.summary),
        ]
        for number, (setting, own) in enumerate(settings.items())
        for entry in own
    ]
    return table(["Run", "Seed", "State", *_HEADINGS], rows)
