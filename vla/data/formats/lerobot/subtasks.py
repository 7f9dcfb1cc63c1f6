"""Sub-task labels, as LeRobot's language columns hold them, or its earlier `subtask_index`.

Every row of an episode lists all of that episode's sub-tasks, each with the time that it begins.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from vla.data.episode import Changes, subtasks_of
from vla.data.formats.lerobot.meta import Meta
from vla.data.formats.lerobot.tables import ParquetReader, opened
from vla.errors import HoneError
from vla.files import atomic

PERSISTENT, EVENTS, INDEX = "language_persistent", "language_events", "subtask_index"
FEATURES = {key: {"dtype": "language", "shape": [1], "names": None} for key in (PERSISTENT, EVENTS)}
_TEXTS = "meta/subtasks.parquet"
_STYLE = "subtask"
_FIELDS = {
    **dict.fromkeys(("role", "content", "style"), pa.string()),
    "timestamp": pa.float32(),
    "camera": pa.string(),
    "tool_calls": pa.list_(pa.string()),
}


def add_columns(root: Path, subtasks: Mapping[int, Changes], fps: float) -> None:
    """Rewrite each data file with the columns. Until the last episode, none may be needed."""
    persistent = pa.list_(pa.struct(_FIELDS))
    events = pa.list_(pa.struct({k: v for k, v in _FIELDS.items() if k != "timestamp"}))
    for file in sorted((root / "data").glob("*/*.parquet")):
        with atomic(file) as partial, pq.ParquetFile(file) as source:
            added = pa.schema({PERSISTENT: persistent, EVENTS: events})
            schema = pa.schema([*source.schema_arrow, *added])
            with pq.ParquetWriter(partial, schema) as writer:
                for group in map(source.read_row_group, range(source.num_row_groups)):
                    episodes, owner = np.unique(group["episode_index"], return_inverse=True)
                    lists = [_entries(subtasks.get(n, ()), fps) for n in episodes.tolist()]
                    own = pa.array(lists, persistent).take(owner)
                    none = pa.array([[]] * len(group), events)
                    writer.write_table(pa.table([*group.columns, own, none], schema=schema))


def _entries(subtasks: Changes, fps: float) -> list[dict[str, Any]]:
    return [
        {"role": "assistant", "style": _STYLE, "timestamp": step / fps}
        | {"content": text.encode(errors="replace").decode()}
        for step, text in subtasks
    ]


class SubtaskReader:
    def __init__(self, meta: Meta, tables: ParquetReader) -> None:
        self._tables, self._texts = tables, list[str]()
        self.columns = [key for key in FEATURES if {key, PERSISTENT} <= meta.features.keys()]
        """Those that it accounts for. The first has the labels."""
        if not self.columns and INDEX in meta.features and (meta.root / _TEXTS).is_file():
            with opened(meta.root, _TEXTS) as parquet:
                entries = parquet.read().to_pylist()
            self._texts = [str(e.get(_STYLE, e.get("__index_level_0__")) or "") for e in entries]
            self.columns = [INDEX]

    def read(self, file: str, rows: range, times: NDArray[np.float64]) -> Changes:
        """Of the episode that has those `rows` of `file`, with their time stamps."""
        if not self.columns:
            return ()
        if INDEX in self.columns:
            return self._indexed(file, rows)
        [cell] = self._tables.cells(file, rows[:1], PERSISTENT)
        entries = [e for e in cell if isinstance(e, dict)] if isinstance(cell, list) else []
        begun = [
            (e.get("timestamp"), e.get("content")) for e in entries if e.get("style") == _STYLE
        ]
        if not all(isinstance(t, float | int) and isinstance(s, str | None) for t, s in begun):
            raise HoneError(f"{file} has a sub-task without a time or a text, in {PERSISTENT!r}")
        begun.sort(key=lambda entry: entry[0] or 0)
        starts = np.array([time for time, _ in begun], np.float32)
        texts = ["", *(text or "" for _, text in begun)]
        return subtasks_of(texts[n] for n in starts.searchsorted(times.astype("f4"), "right"))

    def _indexed(self, file: str, rows: range) -> Changes:
        """A negative index is a step with no label."""
        indices = self._tables.numbers(file, rows, [INDEX]).get(INDEX, np.empty((0, 1)))[:, 0]
        if not (indices < len(self._texts)).all():
            raise HoneError(f"{_TEXTS} lacks the {INDEX} {indices.max():g}")
        return subtasks_of(self._texts[int(n)] if n >= 0 else "" for n in indices)
