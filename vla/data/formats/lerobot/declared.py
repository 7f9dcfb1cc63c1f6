"""The totals and statistics that a dataset claims."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vla.data.dataset import DeclaredStats, path_within
from vla.data.formats.lerobot.meta import Meta
from vla.data.statistics import RunningStats
from vla.errors import HoneError
from vla.files import read_json

_NAMES = ("min", "max", "mean", "std", "q01", "q99")
_WHOLE, _EACH = "meta/stats.json", "meta/episodes_stats.jsonl"
_MAX_BYTES = 2**26


def declared(
    meta: Meta, rows: Sequence[int], parts: Mapping[str, Mapping[str, int]], notes: list[str]
) -> DeclaredStats:
    """`parts` has the width of each column of "state" and "action". `rows` are those present."""
    totals = (meta.info.get(f"total_{name}") for name in ("episodes", "frames"))
    episodes, frames = (total if type(total) is int else None for total in totals)
    found, name = DeclaredStats(episodes, frames), _WHOLE
    try:
        stats = {}
        if (file := path_within(meta.root, name)).is_file():
            stats = read_json(file)
        elif (file := path_within(meta.root, name := _EACH)).is_file():
            if file.stat().st_size > _MAX_BYTES:
                notes.append(f"{name} is over {_MAX_BYTES >> 20} MB, and is not checked.")
            else:
                stats = _pooled(meta, rows, [c for columns in parts.values() for c in columns])
        for part, columns in parts.items():
            for statistic in _NAMES:
                if columns and all(statistic in stats.get(column, ()) for column in columns):
                    values = [np.array(stats[c][statistic], float).ravel() for c in columns]
                    joined = np.concatenate(values).reshape(sum(columns.values()))
                    found.statistics.setdefault(part, {})[statistic] = joined.tolist()
    except (HoneError, LookupError, TypeError, ValueError, AttributeError, OverflowError):
        notes.append(f"{name} is damaged, or does not fit the columns, and is not checked.")
        found.statistics = {}
    return found


def _pooled(meta: Meta, rows: Sequence[int], columns: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Of the episodes that are present. Their quantiles cannot be pooled."""
    present = {meta.index(row) for row in rows}
    pooled: dict[str, RunningStats] = {}
    with np.errstate(all="ignore"):
        for entry in meta.lines(_EACH):
            for column in set(columns) if entry["episode_index"] in present else ():
                if stored := entry["stats"].get(column):
                    low, high, mean, std, count = (
                        np.array(stored[name], float).ravel() for name in (*_NAMES[:4], "count")
                    )
                    if count[0] > 0:
                        total = pooled.setdefault(column, RunningStats(len(mean)))
                        total.merge(count[0], low, high, mean, std**2)
    return {column: total.moments() for column, total in pooled.items()}
