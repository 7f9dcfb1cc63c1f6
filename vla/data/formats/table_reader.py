"""Makes Episodes of tables. The reader of each format says only where each table is."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from vla.data.dataset import Dataset, Frames, MissingFramesError, at_steps
from vla.data.episode import Ending, Episode, Source, changes_of, subtasks_of
from vla.data.formats import tables
from vla.data.formats.table_cameras import frames_of
from vla.data.formats.table_export import ExportHeader, restored
from vla.data.formats.table_mapping import (
    USUAL_FPS,
    layout_of,
    map_columns,
    subtask_column,
    with_parts,
)
from vla.data.formats.tables import READ_ERRORS, TEXT, EpisodeTable, LazyColumn
from vla.data.limits import require_size
from vla.data.mapping_checks import require_measured
from vla.data.reading import BagReading, Reading
from vla.errors import HoneError
from vla.spec import Camera, Spec

_MAX_EXTRA_BYTES = 2**30
_TRIES = 100
"""How many bad episodes may come before the one that the columns are inferred from. After those,
as many again are tried from all over the dataset, since one bad file may hold a long run."""


class TableDataset(Dataset):
    errors: ClassVar[tuple[type[Exception], ...]] = READ_ERRORS

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        if reading.bag != BagReading():
            raise HoneError(f"{path} is no ROS 2 bag, and needs no read.bag. Leave it out.")
        try:
            self._index()
            self._map_first()
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _index(self) -> None:
        """Set `labels`, and what the metadata tells."""

    @abstractmethod
    def _table(self, number: int) -> EpisodeTable: ...

    def _default_state(
        self, vectors: Sequence[str], group: str, usual: Sequence[str]
    ) -> tuple[str, ...] | None:
        """Of the observed `vectors`: the one with a `usual` name, or the only one."""
        if self.reading.state is not None:
            return None
        named = [f"{group}/{name}" for name in usual if f"{group}/{name}" in vectors]
        if len(found := named or vectors) > 1:
            raise HoneError(
                "it does not say which columns are the robot's state. Name them with "
                f"read.state=[...], from: {', '.join(vectors)}"
            )
        require_measured(found)
        return tuple(found)

    def _map_first(self) -> None:
        """Map the columns of the first episode whose columns can be mapped."""
        errors = []
        numbers = [*range(len(self))[:_TRIES], *range(_TRIES, len(self), len(self) // _TRIES + 1)]
        for number in numbers if self.reading.skip_bad else numbers[:1]:
            table = None
            try:
                with tables.prefix_errors(f"{self.path}, {self.labels[number]}"):
                    table = self._table(number)
                    return self._map(with_parts(table, self.reading))
            except HoneError as error:
                if table is None and len(self) > 1 and not self.reading.skip_bad:
                    fix = "read.skip_bad=true leaves out such episodes."
                    raise HoneError(f"{error} {fix}") from error
                errors.append(error)
        raise errors[0] if errors else HoneError(f"{self.path} has no episodes. Check the path.")

    def _map(self, table: EpisodeTable) -> None:
        dialect, reading = table.dialect, self.reading
        header = ExportHeader.from_json(dialect.header, self.path) if dialect.header else None
        self._columns, notes = map_columns(table, reading, header)
        self.layout = layout_of(table, self._columns, reading, header)
        self.format, self.mapping = dialect.format, self._columns.mapping()
        self.notes += dialect.notes + notes
        if header and not isinstance(self.layout, Spec):
            self.notes.append("It is not read as Hone wrote it, so its units are unknown.")
        self.has_rate = bool(header or reading.fps) or dialect.fps is not None
        if not self.has_rate:
            self.notes.append(
                f"It gives no control rate, and times are shown as at {USUAL_FPS:g} Hz. To train a "
                "policy on it or to convert it, give read.fps=."
            )
        if "reward" not in self.mapping:
            self.notes.append("It has no rewards.")
        if "done" in self.mapping:
            self.notes.append(
                "`dones` may mark only the end of a recording: an episode is terminated if it "
                "succeeded, truncated if it is as long as the time limit, and otherwise unknown."
            )

    def _read(self, number: int, cameras: Sequence[Camera]) -> tuple[Episode, Frames]:
        table, columns = with_parts(self._table(number), self.reading), self._columns
        steps = len(_column(table, columns.action[0]))
        if not steps:
            raise HoneError("it has no steps")
        for part in (columns.state, columns.action):
            require_size(steps, sum(_column(table, name).width for name in part))
        state = [_observed(table, name, steps) for name in columns.state]
        images = {c.name: _image_pieces(table, columns.cameras[c.name], steps) for c in cameras}
        # The last observation is known only if all of it is.
        known = min((sum(map(len, pieces)) for pieces in state), default=steps + 1)
        frame_count = min([known, *(sum(map(len, pieces)) for pieces in images.values())])
        states = [
            np.concatenate([_numbers(piece, name) for piece in pieces])[:known]
            for name, pieces in zip(columns.state, state, strict=True)
        ]
        actions = [_numbers(_stepwise(table, name, steps), name) for name in columns.action]
        single = {
            part: _numbers(_stepwise(table, name, steps), name, np.float64).reshape(steps)
            for part, name in columns.single.items()
            if part not in ("instruction", "subtask")
        }
        success = bool((single["success"] > 0).any()) if "success" in single else table.success
        version = int(single["policy version"][0]) if "policy version" in single else -1
        sources = single.get("source", np.full(steps, table.dialect.source))
        extras = {"timestamp": single["timestamp"]} if "timestamp" in single else {}
        instructions = self._instructions(table, steps)
        episode = Episode(
            instruction=instructions[0],
            actions=np.concatenate(actions, 1),
            states=np.concatenate([np.empty((known, 0), np.float32), *states], 1),
            frames={},
            frame_steps=np.arange(frame_count if cameras else 0),
            sources=np.where(np.isin(sources, list(Source)), sources, Source.UNKNOWN).astype("u1"),
            rewards=single["reward"].astype(np.float32) if "reward" in single else None,
            ending=_ending(single, success, steps == table.dialect.limit),
            success=success,
            policy_version=None if version < 0 else version,
            extras=extras | _extras(table, steps),
            instruction_changes=changes_of(instructions),
            subtasks=subtasks_of(_texts(table, subtask_column(table) or "", steps)),
        )
        episode = restored(episode, table.kept, self.reading) if table.kept else episode
        shared = frame_count, table.dialect, self.reading
        frames = {
            c.name: frames_of(c, columns.cameras[c.name], images[c.name], *shared) for c in cameras
        }
        return episode, at_steps(frames, episode.frame_steps)

    def _instructions(self, table: EpisodeTable, steps: int) -> list[str]:
        """One for each step, or one for all. An empty row repeats the one before."""
        name = self._columns.single.get("instruction", "instruction")
        rows = _texts(table, name, steps) or [""]
        texts = list(accumulate(rows, _or_last))
        if len(set(texts)) == 1:
            return [table.instruction or texts[0] or table.dialect.instruction]
        return [row_text or table.instruction or table.dialect.instruction for row_text in texts]


def _or_last(last: str, own: str) -> str:
    return own or last


def _texts(table: EpisodeTable, name: str, steps: int) -> list[str]:
    """One for each step, or one for all, or none if that is no column of text."""
    column, texts = table.columns.get(name), list[str]()
    if column and column.width == 1 and column.dtype == TEXT:
        count = steps if len(column) in (steps, steps + 1) else 1
        blocks = (column.read(at, min(at + 256, count)) for at in range(0, count, 256))
        for row_text in (tables.text(row) for block in blocks for row in block):
            texts.append(texts[-1] if texts and row_text == texts[-1] else row_text)
    return texts


def _column(table: EpisodeTable, name: str) -> LazyColumn:
    if name not in table.columns or not table.columns[name].numeric:
        raise HoneError(f"it has no numbers under {name!r}, as the first episode has")
    return table.columns[name]


def _sized(table: EpisodeTable, name: str, steps: int, rows: int) -> LazyColumn:
    if len(column := _column(table, name)) != rows:
        raise HoneError(f"{name} has {len(column):,} rows, and {steps:,} actions need {rows:,}")
    return column


def _stepwise(table: EpisodeTable, name: str, steps: int) -> LazyColumn:
    """A row for each action. Minari's infos begin with one for the reset."""
    column = _column(table, name)
    if table.dialect.final and name.startswith("infos/") and len(column) == steps + 1:
        return column.window(1, steps + 1)
    return _sized(table, name, steps, steps)


def _observed(table: EpisodeTable, name: str, steps: int) -> list[LazyColumn]:
    """The pieces of a row for each step, the last one too if the file has it."""
    has_next = f"next_{name}" in table.columns
    final = table.dialect.final or (not has_next and len(_column(table, name)) == steps + 1)
    column = _sized(table, name, steps, steps + final)
    if final or not has_next:
        return [column]
    if len(spare := _column(table, f"next_{name}")) == steps + 1:
        following = tables.successors(column, spare)
        return [column, following.window(steps - 1, steps)] if following else [column]
    after = _sized(table, f"next_{name}", steps, steps)
    if after.shape != column.shape:
        raise HoneError(f"next_{name} has the shape {after.shape}, and {name} {column.shape}")
    return [column, after.window(steps - 1, steps)]


def _image_pieces(table: EpisodeTable, name: str, steps: int) -> list[LazyColumn]:
    if name not in table.columns:
        raise MissingFramesError(f"it lacks the frames {name!r}")
    return _observed(table, name, steps)


def _numbers(column: LazyColumn, name: str, dtype: type[Any] = np.float32) -> NDArray[Any]:
    """[rows, width]."""
    rows = column.read(0, len(column)).reshape(len(column), column.width)
    with np.errstate(over="ignore"):
        finite = np.isfinite(rows.astype(np.float32, copy=False)).all(1)
    if not finite.all():
        raise HoneError(f"{name} holds NaN or infinity")
    return rows.astype(dtype, copy=False)


def _ending(single: dict[str, NDArray[Any]], success: bool | None, at_limit: bool) -> Ending:
    last = {part: rows[-1] for part, rows in single.items()}
    if last.get("terminated") or (last.get("done") and success):
        return "terminated"
    return "truncated" if last.get("truncated", at_limit) else "unknown"


def _extras(table: EpisodeTable, steps: int) -> dict[str, NDArray[Any]]:
    """Those that Hone exported."""
    names = [name for name in table.columns if name.startswith(("extras/", "infos/extras/"))]
    columns = {name: _stepwise(table, name, steps) for name in names if table.dialect.header}
    if sum(steps * c.width * c.dtype.itemsize for c in columns.values()) > _MAX_EXTRA_BYTES:
        raise HoneError(f"its extras take more than {_MAX_EXTRA_BYTES >> 30} GiB, the limit")
    return {unquote(name.partition("extras/")[2]): c.read(0, steps) for name, c in columns.items()}
