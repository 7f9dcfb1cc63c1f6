"""Several runs side by side: what each folder says so far, and the seeds of a setting as one."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from algos.evaluation import Evaluation, wilson
from algos.tracking import folder
from vla.errors import HoneError
from vla.files import read_json

_IDLE = ("out", "seed", "wandb", "save_seconds")
"""Runs that differ only in these are of one setting."""
_NAMED = 3
"""Keys in a label, unless it takes more to tell the settings apart."""
_STUDENT = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)
"""The 97.5% points of Student's t, from one degree of freedom."""


@dataclass
class RunRecord:
    """A run, which need not have begun."""

    path: Path
    setting: str = ""
    seed: int | None = None
    failure: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    metrics: list[dict[str, Any]] = field(default_factory=list)
    summary: dict[str, Any] | None = None

    @property
    def status(self) -> str:
        if self.summary:
            return "finished"
        return "failed" if self.failure else "unfinished" if self.config else "not begun"


def read_run(path: Path) -> RunRecord:
    """It takes no lock, so the run may be going on."""
    if not (index := path / "run.json").is_file():
        what = "holds no run" if path.exists() else "does not exist"
        raise HoneError(f"{path} {what}. Give the out= folders of train-sim.")
    info = folder.read_info(index)
    if info.get("command") != "train-sim" or not isinstance(config := info.get("config"), dict):
        raise HoneError(f"{path} holds a run of {info.get('command')}. Give runs of train-sim.")
    entry = RunRecord(path, seed=config.get("seed"), config=config)
    entry.metrics = [
        row
        for row in folder.read_metrics(path / "metrics.jsonl")
        if isinstance(row, dict) and {"stage", "step"} <= row.keys()
    ]
    if (file := path / "summary.json").exists():
        entry.summary = _checked(read_json(file), file)
    return entry


def _checked(summary: Any, file: Path) -> dict[str, Any]:
    with suppress(KeyError, TypeError):
        exams = [summary["before"], summary["after"]]
        numbers = [exam[key] for exam in exams for key in ("success", "low", "high")]
        numbers += [summary[key] for key in ("episodes", "env_steps", "wall_seconds")]
        if all(map(math.isfinite, numbers)) and all(exam["episodes"] > 0 for exam in exams):
            return dict(summary)
    raise HoneError(f"{file} is not the summary of a training run. Restore it from a copy.")


def label_settings(entries: Sequence[RunRecord]) -> None:
    """Name each entry's setting by the keys in which the configs differ."""
    flat = [dict(_leaves({k: v for k, v in e.config.items() if k not in _IDLE})) for e in entries]
    keys = dict.fromkeys(key for own in flat for key in own)
    varied = [key for key in keys if len({own.get(key) for own in flat}) > 1]
    varied.sort(key=lambda key: not all(key in own for own in flat))

    def kinds(among: Sequence[str]) -> int:
        return len({tuple(own.get(key) for key in among) for own in flat})

    named: list[str] = []
    for key in varied:
        shared = all(key in own for own in flat)
        if (shared and len(named) < _NAMED) or kinds([*named, key]) > kinds(named):
            named.append(key)
    more = " …" * (len(varied) > len(named))
    for entry, own in zip(entries, flat, strict=True):
        entry.setting = " ".join(f"{key}={own[key]}" for key in named if key in own) + more


def _leaves(node: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, list) and any(isinstance(item, dict) for item in node):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for name, child in node.items():
            yield from _leaves(child, f"{key}.{name}".lstrip("."))
    else:
        yield key, node if isinstance(node, str) else json.dumps(node, separators=(",", ":"))


def by_setting(entries: Sequence[RunRecord]) -> dict[str, list[RunRecord]]:
    settings = defaultdict(list)
    for entry in entries:
        settings[entry.setting].append(entry)
    return dict(settings)


def summarize(entries: Sequence[RunRecord]) -> dict[str, Any] | None:
    """The means over those that have finished, if any has."""
    if not (done := [entry.summary for entry in entries if entry.summary]):
        return None
    exams = {when: over_seeds([own[when] for own in done]) for when in ("before", "after")}
    costs = ("episodes", "env_steps", "wall_seconds")
    return exams | {key: statistics.fmean(own[key] for own in done) for key in costs}


def over_seeds(results: Sequence[Evaluation]) -> Evaluation:
    """The mean, with an interval that covers both Student's over seeds and Wilson's over episodes.

    The first alone has no width where seeds agree, and the second ignores that they may not.
    """
    rates, episodes = [own["success"] for own in results], sum(own["episodes"] for own in results)
    mean = statistics.fmean(rates)
    low, high = wilson(round(mean * episodes), episodes)
    if len(rates) > 1:
        spread = _student(len(rates) - 1) * statistics.stdev(rates) / math.sqrt(len(rates))
        low, high = max(min(low, mean - spread), 0.0), min(max(high, mean + spread), 1.0)
    merged: Evaluation = {"success": mean, "episodes": episodes, "low": low, "high": high}
    for key in ("return", "max_reward", "group_mean"):
        if all(key in own for own in results):
            merged[key] = statistics.fmean(own[key] for own in results)
    return merged


def _student(freedom: int) -> float:
    """Beyond the table, by its series in 1 / `freedom`, which is then right to 0.002."""
    if freedom <= len(_STUDENT):
        return _STUDENT[freedom - 1]
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2
