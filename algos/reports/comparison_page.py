"""The `report.html` and `summary.json` that compare runs, and the folder that holds them."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from algos.reports.charts import lines_chart
from algos.reports.comparison import RunRecord, by_setting, summarize
from algos.reports.markup import colour, write_page
from algos.tracking.folder import contents
from vla.errors import HoneError
from vla.files import FileLock, cannot_write, check_format, read_json, write_json

FORMAT, VERSION = "hone-comparison", 1
LOCK, SUMMARY, REPORT = ".lock", "summary.json", "report.html"
_RESULTS = ("before", "after", "episodes", "env_steps", "wall_seconds")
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


def write_comparison(out: Path, records: Sequence[RunRecord]) -> dict[str, Any]:
    """Write both files into `out`, which is a `locked_folder`, and return the summary."""
    settings = by_setting(records)
    summary = {
        "format": FORMAT,
        "version": VERSION,
        "finished": all(run.summary for run in records),
        "settings": [
            {"setting": name, **(summarize(group) or {}), "runs": [_run(out, run) for run in group]}
            for name, group in settings.items()
        ],
    }
    write_json(out / SUMMARY, summary)  # First, since it marks the folder as ours.
    colors = {name: colour(series) for series, name in enumerate(settings)}
    runs = [run for group in settings.values() for run in group]
    write_page(
        out,
        "comparison.html",
        settings=settings,
        runs=runs,
        colors=colors,
        curves=[_chart(runs, colors, *axis) for axis in _AXES],
        summarize=summarize,
        link=partial(_link, out),
    )
    return summary


def _run(out: Path, run: RunRecord) -> dict[str, Any]:
    about = {"path": _relative(run.path, out), "seed": run.seed, "status": run.status}
    if run.summary:
        return about | {key: run.summary[key] for key in _RESULTS}
    return about | ({"error": run.failure} if run.failure else {})


def _relative(path: Path, out: Path) -> str:
    return os.path.relpath(path.resolve(), out.resolve())


def _link(out: Path, run: RunRecord) -> str:
    page = run.path / REPORT
    return quote(os.fsencode(_relative(page, out))) if page.is_file() else ""


def _chart(
    runs: Sequence[RunRecord], colors: Mapping[str, str], key: str, unit: float, x_label: str
) -> str:
    def points(run: RunRecord) -> list[tuple[float, float]]:
        pairs = [(row.get(key), row.get("success")) for row in run.metrics if row["stage"] == "rl"]
        return [(x / unit, y) for x, y in pairs if x is not None and y is not None]

    title = "Success in training, with exploration noise; a line for each run"
    lines = [(colors[run.setting], points(run)) for run in runs]
    return lines_chart(title, x_label, lines, percent=True)
