"""The folder meta/ of any version: what there is, and where each episode lies."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vla.data.dataset import DeclaredStats
from vla.data.formats.lerobot.tables import CutOffError, opened
from vla.data.limits import MAX_EPISODES, path_within
from vla.data.statistics import RunningStats
from vla.errors import HoneError
from vla.files import parse_json, read_json, read_text

VERSIONS = ("v2.0", "v2.1", "v3.0")
_FIELD = re.compile(r"\{(\w+)(?::(0?\d?d))?\}")
_TEXT = 2**24
_LOCATION_COLUMNS = re.compile(
    r"episode_index|length|data[/_](chunk|file)_index"
    r"|videos/.+/((chunk|file)_index|(from|to)_timestamp)"
)
_STATISTICS = ("min", "max", "mean", "std", "q01", "q99")
_MOMENTS = ("min", "max", "mean", "std", "count")
_STATS, _EPISODE_STATS = "meta/stats.json", "meta/episodes_stats.jsonl"
_MAX_STATS_BYTES = 2**26


class Meta:
    """An episode is known by its row in `table`. Errors name a file within the dataset."""

    def __init__(self, root: Path, *, skip_bad: bool = False) -> None:
        self.faults: list[str] = []
        """With `skip_bad`: the parts of the list of episodes that cannot be read."""
        self._skip_bad = skip_bad
        self.moved: dict[int, str] = {}
        """By row, the data file of an episode that is not where the list says."""
        self.root, info = root, read_json(path_within(root, "meta/info.json"))
        if not isinstance(info, dict):
            raise HoneError("meta/info.json does not hold an object. Restore it from a copy")
        self.info: dict[str, Any] = info
        version = info.get("codebase_version")
        self.version = "v" + str(version).removeprefix("v")
        if self.version not in VERSIONS:
            raise HoneError(
                f"meta/info.json has the version {version!r}, and Hone reads "
                f"{', '.join(VERSIONS)}. Convert it with LeRobot"
            )
        self.shared = self.version == "v3.0"
        """Whether a file may hold many episodes."""
        features = info.get("features")
        if not isinstance(features, dict) or not all(map(_is_feature, features.values())):
            raise HoneError(
                'meta/info.json must have "features", each with a "dtype" and a "shape" of whole '
                "numbers. Restore it from a copy"
            )
        self.features: dict[str, dict[str, Any]] = features
        fps = info.get("fps")
        self.fps = float(fps) if isinstance(fps, int | float) and 0 < fps < 1e9 else None
        self.first_tasks: list[str] = []
        """The first of each episode's tasks, as the table of episodes has them."""
        self.table = self._episodes()
        """Each episode's index, length and places."""
        self.tasks = self._tasks()

    def __len__(self) -> int:
        return len(self.table["episode_index"])

    def index(self, row: int) -> int:
        return int(self.table["episode_index"][row])

    def length(self, row: int) -> int | None:
        return int(self.table["length"][row]) if "length" in self.table else None

    def file(self, row: int, camera: str | None = None) -> str:
        """Of its numbers, or of a camera's video. `path_within` has yet to check it."""
        if not camera and row in self.moved:
            return self.moved[row]
        key, prefix = ("video_path", f"videos/{camera}/") if camera else ("data_path", "data/")
        if not isinstance(template := self.info.get(key), str):
            raise HoneError(f'meta/info.json has no "{key}". Restore it from a copy')
        if self.shared:
            chunk, file = (self._get(f"{prefix}{part}_index", row) for part in ("chunk", "file"))
        elif type(size := self.info.get("chunks_size", 1000)) is int and size > 0:
            chunk, file = self.index(row) // size, self.index(row)
        else:
            raise HoneError(f'meta/info.json has a "chunks_size" of {size!r}. Correct it')
        known = {"chunk_index": chunk, "episode_chunk": chunk, "episode_index": self.index(row)}
        known |= {"file_index": file, "episode_file": file}

        def fill(field: re.Match[str]) -> str:
            if field[1] in known:
                return format(known[field[1]], field[2] or "")
            return camera if camera and field[1] == "video_key" else field[0]

        if "{" in (path := _FIELD.sub(fill, template[:1000])):
            raise HoneError(f'meta/info.json has an unknown field in "{key}", {path}. Correct it')
        return path

    def span(self, row: int, camera: str, fps: float) -> tuple[float, float | None]:
        """The seconds at which it begins in a camera's video and, if that is given, ends."""
        prefix = f"videos/{camera}/"
        if (starts := self.table.get(prefix + "from_timestamp")) is not None:
            ends = self.table.get(prefix + "to_timestamp")
            return float(starts[row]), None if ends is None else float(ends[row])
        if not self.shared or "episode_index" in self.info["video_path"]:
            return 0.0, None
        if "length" not in self.table:
            raise HoneError("meta/episodes tells neither its place in the videos nor its length")
        before = np.ones(row, bool)  # With no places given, a file's episodes follow each other.
        for part in ("chunk_index", "file_index"):
            if (numbers := self.table.get(prefix + part)) is not None:
                before &= numbers[:row] == numbers[row]
        start = float(self.table["length"][:row][before].sum())
        return start / fps, (start + float(self.table["length"][row])) / fps

    def overlapping(self, camera: str) -> set[int]:
        """The rows that claim the same stretch of a camera's video as another row does."""
        keys = ("to_timestamp", "from_timestamp", "file_index", "chunk_index")
        columns = [self.table.get(f"videos/{camera}/{key}") for key in keys]
        known = [column for column in columns if column is not None]
        if len(known) < len(keys) or "file_index" not in str(self.info.get("video_path")):
            return set()
        order = np.lexsort(known)
        ends, starts, files, chunks = (column[order] for column in known)
        same = (files[1:] == files[:-1]) & (chunks[1:] == chunks[:-1])
        within = same & (starts[1:] < (starts[:-1] + ends[:-1]) / 2)
        return {*order[1:][within].tolist(), *order[:-1][within].tolist()}

    def splits(self, rows: Sequence[int]) -> dict[str, list[int]]:
        """The places among `rows` of each part's episodes."""
        found, declared = {}, self.info.get("splits")
        indices = self.table["episode_index"][rows]
        for name, text in declared.items() if isinstance(declared, dict) else ():
            if ends := re.fullmatch(r"\s*(\d{1,12})\s*:\s*(\d{1,12})\s*", str(text)):
                within = np.flatnonzero((int(ends[1]) <= indices) & (indices < int(ends[2])))
                found["valid" if name in ("val", "validation") else name] = within.tolist()
        return {name: places for name, places in found.items() if places}

    def lines(self, name: str, *, skippable: bool = False) -> Iterator[dict[str, Any]]:
        """The objects of a file of JSON lines."""
        if not (file := path_within(self.root, name)).is_file():
            raise HoneError(f"{name} is missing. Download it")
        for number, line in enumerate(_lines(file), 1):
            if line.strip():
                try:
                    entry = parse_json(line)
                except ValueError:
                    entry = None
                if isinstance(entry, dict):
                    yield entry
                elif skippable and entry is None:
                    self._skip(f"{name}, line {number}, is cut off or damaged")
                else:
                    raise HoneError(f"{name}, line {number}, is damaged. Restore it from a copy")

    def _skip(self, fault: str) -> None:
        if not self._skip_bad:
            raise HoneError(f"{fault}. Restore it, or add read.skip_bad=true to read the rest")
        self.faults.append(fault)

    def _get(self, column: str, row: int) -> int:
        return int(self.table[column][row]) if column in self.table else 0

    def _episodes(self) -> dict[str, NDArray[np.float64]]:
        where, parts = "meta/episodes.jsonl", []
        if self.shared:
            where, count = "meta/episodes", 0
            for file in sorted(path_within(self.root, where).glob("*/[!.]*.parquet")):
                name = file.relative_to(self.root).as_posix()
                try:
                    with opened(self.root, name) as parquet:
                        if (count := count + parquet.metadata.num_rows) <= MAX_EPISODES:
                            wanted = filter(_LOCATION_COLUMNS.fullmatch, parquet.schema_arrow.names)
                            table = parquet.read([*wanted, "tasks"])
                            listed = "tasks" in table.column_names
                            task = table["tasks"].to_pylist() if listed else [None] * len(table)
                except CutOffError as error:
                    self._skip(str(error))
                    continue
                _require_few(count, name)
                self.first_tasks += map(_first, task)
                columns = filter(_LOCATION_COLUMNS.fullmatch, table.column_names)
                parts.append({re.sub("^data_", "data/", c): table[c] for c in columns})
        else:
            indices, lengths = [], []
            for entry in self.lines(where, skippable=True):
                indices.append(entry.get("episode_index"))
                lengths.append(entry.get("length"))
                self.first_tasks.append(_first(entry.get("tasks")))
                _require_few(len(indices), where)
            known = {"length": lengths} if any(x is not None for x in lengths) else {}
            parts.append({"episode_index": indices, **known})
        if not parts and self.faults:
            raise HoneError(f"{self.faults[0]}. No episode is listed elsewhere, so restore it")
        if not parts:
            raise HoneError(f"{where} is missing or empty. Download it")
        found = {name: _numbers(parts, name, where) for name in {"episode_index", *parts[0]}}
        _, order, counts = np.unique(found["episode_index"], return_index=True, return_counts=True)
        if (counts > 1).any():
            twice = found["episode_index"][order[counts.argmax()]]
            raise HoneError(f"{where} lists episode {twice:.0f} more than once. Correct it")
        self.first_tasks = [self.first_tasks[row] for row in order]
        return {name: column[order] for name, column in found.items()}

    def _tasks(self) -> dict[float, str]:
        entries: list[dict[str, Any]] = []
        if os.path.isfile(self.root / (name := "meta/tasks.parquet")):
            with opened(self.root, name) as parquet:
                _require_few(parquet.metadata.num_rows, name)
                entries = parquet.read().to_pylist()
        elif os.path.isfile(self.root / (name := "meta/tasks.jsonl")):
            entries = list(self.lines(name))
        tasks = {}
        for place, entry in enumerate(entries):
            index = entry.get("task_index", place)
            task = entry.get("task", entry.get("__index_level_0__"))
            if isinstance(index, int | float) and isinstance(task, str):
                tasks[index] = task
        return tasks


def declared(
    meta: Meta, rows: Sequence[int], parts: Mapping[str, Mapping[str, int]], notes: list[str]
) -> DeclaredStats:
    """The totals and statistics that a dataset claims.

    `parts` has the width of each column of "state" and "action". `rows` are those present.
    """
    totals = (meta.info.get(f"total_{name}") for name in ("episodes", "frames"))
    episodes, frames = (total if type(total) is int else None for total in totals)
    found, name = DeclaredStats(episodes, frames), _STATS
    try:
        stats = {}
        if (file := path_within(meta.root, name)).is_file():
            stats = read_json(file)
        elif (file := path_within(meta.root, name := _EPISODE_STATS)).is_file():
            if file.stat().st_size > _MAX_STATS_BYTES:
                notes.append(f"{name} is over {_MAX_STATS_BYTES >> 20} MB, and is not checked.")
            else:
                stats = _pooled(meta, rows, [c for columns in parts.values() for c in columns])
        for part, columns in parts.items():
            for statistic in _STATISTICS:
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
        for entry in meta.lines(_EPISODE_STATS):
            for column in set(columns) if entry["episode_index"] in present else ():
                if stored := entry["stats"].get(column):
                    low, high, mean, std, count = (
                        np.array(stored[name], float).ravel() for name in _MOMENTS
                    )
                    if count[0] > 0:
                        total = pooled.setdefault(column, RunningStats(len(mean)))
                        total.merge(count[0], low, high, mean, std**2)
    return {column: total.moments() for column, total in pooled.items()}


def _is_feature(feature: object) -> bool:
    return (
        isinstance(feature, dict)
        and isinstance(feature.get("dtype"), str)
        and isinstance(shape := feature.get("shape"), list)
        and len(shape) < 10
        and all(isinstance(x, int | float) and 0 <= x < math.inf and x == int(x) for x in shape)
    )


def _lines(file: Path) -> Iterator[str]:
    if file.stat().st_size <= _TEXT:
        yield from read_text(file).split("\n")
        return
    try:
        with file.open(encoding="utf-8-sig") as text:
            yield from iter(lambda: text.readline(_TEXT), "")
    except UnicodeDecodeError as error:
        raise HoneError(f"meta/{file.name} is not UTF-8. Save it again as that") from error


def _first(tasks: object) -> str:
    task = tasks[0] if isinstance(tasks, list) and tasks else tasks
    return task if isinstance(task, str) else ""


def _numbers(parts: Sequence[Mapping[str, Any]], name: str, where: str) -> NDArray[np.float64]:
    try:
        column = np.concatenate([np.asarray(part[name], np.float64) for part in parts])
        whole = name.endswith("timestamp") or (column == column.round()).all()
        if column.ndim == 1 and whole and ((column >= 0) & (column < 1e12)).all():
            return column
    except (KeyError, TypeError, ValueError, OverflowError, pa.ArrowException):
        pass
    raise HoneError(f"{where} lacks a valid {name!r} for some episode. Restore it from a copy")


def _require_few(count: int, name: str) -> None:
    if count > MAX_EPISODES:
        raise HoneError(f"{name} has more than {MAX_EPISODES:,} entries, which is the limit")
