"""LeRobot v2.0, v2.1 and v3.0 as a Dataset."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vla.data import depth
from vla.data.dataset import UNKNOWN, Dataset, Frames, PartialSpec, at_steps, chosen_cameras
from vla.data.episode import Episode
from vla.data.formats.lerobot import depth_maps, features, names, sidecar
from vla.data.formats.lerobot.cameras import CameraReader
from vla.data.formats.lerobot.meta import Meta, declared
from vla.data.formats.lerobot.subtasks import SubtaskReader
from vla.data.formats.lerobot.tables import ParquetReader
from vla.data.limits import path_within, require_size
from vla.data.reading import BagReading, Reading
from vla.data.video import frame_rate
from vla.errors import HoneError, suggest
from vla.spec import Camera, StateField


class LeRobotDataset(Dataset):
    errors = (pa.ArrowException,)

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        self._tables = ParquetReader(path)
        self._cameras: CameraReader | None = None
        try:
            self._open()
        except HoneError as error:
            self.close()
            text = str(error) if str(path) in str(error) else f"{path}: {error}"
            raise HoneError(text if text.endswith((".", "?")) else f"{text}.") from error

    def close(self) -> None:
        self._tables.close()
        if self._cameras:
            self._cameras.close()

    def _open(self) -> None:
        if self.reading.bag != BagReading():
            raise HoneError("it is no ROS 2 bag, and needs no read.bag. Leave that out")
        self._meta = meta = Meta(self.path, skip_bad=self.reading.skip_bad)
        self.notes += [f"Episodes are left out, since {fault}." for fault in meta.faults]
        self.format = f"LeRobot {meta.version}"
        if not (fps := meta.fps or self.reading.fps):
            raise HoneError(f"meta/info.json has the fps {meta.info.get('fps')!r}. Give read.fps=")
        self._fps, self._rows = fps, self._present()
        self.labels = [f"episode {meta.index(row)}" for row in self._rows]
        self.splits = meta.splits(self._rows)
        self._choose_columns()
        self.declared = declared(meta, self._rows, self._parts, self.notes)
        self._sidecar = self._read_sidecar()
        cameras = self._choose_cameras()
        state, action = self._parts["state"], self._parts["action"]
        usual = state.keys() == meta.features.keys() & {names.STATE} and [*action] == [names.ACTION]
        if self._sidecar and usual and self.reading.fps in (None, self._sidecar.spec.control_hz):
            self.layout = replace(self._sidecar.spec, cameras=cameras)
        else:
            given = features.dimension_names(meta.features, action)
            labels = [x for c, n in action.items() for x in given[c] or features.numbered(c, n)]
            named = features.dimension_names(meta.features, state)
            fields = (
                StateField(c.removeprefix("observation."), n, UNKNOWN, tuple(named[c]))
                for c, n in state.items()
            )
            rate = self.reading.fps or fps
            self.layout = PartialSpec(cameras, tuple(fields), tuple(labels), rate)
        if not usual or self._outcome != features.outcome_columns(meta.features, Reading()):
            self._sidecar = None
        if not any(map(_instruction, [*meta.tasks.values(), *meta.first_tasks])):
            self.notes.append("Its tasks have no words. read.instruction= gives them some.")

    def _present(self) -> list[int]:
        """The rows of the episodes whose numbers have been downloaded."""
        meta, there = self._meta, cache(lambda name: os.path.isfile(self.path / name))
        if not len(meta):
            raise HoneError("its metadata lists no episode")
        path_within(self.path, meta.file(0))
        for row in range(len(meta)) if meta.shared else ():
            if not there(meta.file(row)):
                self._find(row)
        rows = [row for row in range(len(meta)) if there(meta.file(row))]
        if not rows:
            raise HoneError(
                f"its metadata lists {len(meta):,} episodes, and their data files, such as "
                f"{meta.file(0)}, are missing. Download the folder data/ too"
            )
        if len(rows) < len(meta):
            self.notes.append(
                f"Only {len(rows):,} of the {len(meta):,} episodes that it lists have a data file."
            )
        return rows

    def _find(self, row: int) -> None:
        """Correct a stale `data/file_index`, if just one file has the episode's rows."""
        if len(files := self._files_by_episode.get(self._meta.index(row), [])) == 1:
            self._meta.moved[row] = files[0]
            note = "meta/episodes names the wrong data file for some episodes, which are found."
            self.notes += [note] * (note not in self.notes)

    @cached_property
    def _files_by_episode(self) -> dict[float, list[str]]:
        """By an episode's index, the data files that have rows of it."""
        files: dict[float, list[str]] = {}
        for file in sorted((self.path / "data").rglob("[!.]*.parquet")):
            with suppress(HoneError):  # It is reported for the episodes listed in it.
                for index in self._tables.episodes(name := file.relative_to(self.path).as_posix()):
                    files.setdefault(index, []).append(name)
        return files

    def _choose_columns(self) -> None:
        known = self._meta.features
        widths = features.numeric(known)
        self._parts = {
            part: {
                column: widths[column] if known[column]["shape"] else self._width(column)
                for column in features.vector(part, known, self.reading)
            }
            for part in ("state", "action")
        }
        if not sum(self._parts["action"].values()):
            raise HoneError(f"it has no action. Give read.action=. {suggest('action', widths)}")
        if not self._parts["state"]:
            self.notes.append("It is read with no state. read.state= names columns for one.")
        for columns in self._parts.values():
            require_size(1, sum(columns.values()))
        self._outcome = features.outcome_columns(known, self.reading)
        joined = {part: " + ".join(columns) for part, columns in self._parts.items() if columns}
        self.mapping = joined | self._outcome
        if "done" in self._outcome and not {"terminated", "truncated"} & self._outcome.keys():
            self.notes.append(
                f"{self._outcome['done']} does not distinguish truncation from termination, so an "
                "episode's ending is unknown unless it is marked as a success."
            )
        self._extras = [column for column in widths if column.startswith(names.EXTRAS)]
        self._needed = [*self._parts["state"], *self._parts["action"], *self._outcome.values()]
        used = {*self._needed, *self._extras, *names.INDICES, names.OUTCOME["return_to_go"]}
        self._subtasks = SubtaskReader(self._meta, self._tables)
        if self._subtasks.columns:
            self.mapping["subtask"] = self._subtasks.columns[0]
        used.update(features.visual(known), self._subtasks.columns)
        if unused := [column for column in known if column not in used]:
            self.notes.append(f"Columns that are not read: {', '.join(unused)}.")

    def _width(self, column: str) -> int:
        """Of one that is declared with no shape, which is not always a single number."""
        with suppress(HoneError, KeyError):
            if self._tables.rows(name := self._meta.file(self._rows[0]), None):
                return self._tables.numbers(name, range(1), [column])[column].shape[1]
        return 1

    def _read_sidecar(self) -> sidecar.Sidecar | None:
        """Hone's metadata, if Hone wrote the dataset and the columns are still as it says."""
        if not os.path.isfile(self.path / sidecar.HEADER):
            return None
        try:
            sidecar_file = sidecar.Sidecar(self.path)
        except HoneError as error:
            self.notes.append(f"Only LeRobot's columns are read: {error}")
            return None
        spec, widths = sidecar_file.spec, features.numeric(self._meta.features)
        sizes = widths.get(names.STATE, 0), widths.get(names.ACTION)
        rate = float(frame_rate(spec.control_hz))
        if sizes == (spec.state_size, spec.action_size) and rate == self._fps:
            return sidecar_file
        self.notes.append(f"Only LeRobot's columns are read: {sidecar.HEADER} no longer fits them.")
        return None

    def _choose_cameras(self) -> tuple[Camera, ...]:
        probe = self.reading.frames and not self._sidecar
        self._cameras = cameras = CameraReader(
            self._meta, self._tables, self._rows, self._fps, probe=probe
        )
        maps = cameras.depth if self.reading.depth else []
        unreadable = [key for key in maps if self.reading.frames and not cameras.is_metric(key)]
        for name, key in self.reading.cameras.items():
            if any(f".{column}".endswith(f".{key}") for column in unreadable):
                raise HoneError(f"read.cameras.{name}: {key} is depth, and holds no distances")
        found = cameras.names([key for key in maps if key not in unreadable])
        if self._sidecar:
            listed = (key for key in self._meta.features if key in found.values())
            found = {key.removeprefix(names.IMAGES): key for key in listed}
        self._keys = chosen_cameras(found, self.reading)
        if not self.reading.frames:
            self._keys = {}
        elif not self.reading.cameras:
            absent = [key for key in found.values() if not cameras.first_file(key)]
            if len(absent) < len(found):
                self._keys = {name: key for name, key in found.items() if key not in absent}
                self.notes += [f"The camera {key} has no files, and is left out." for key in absent]
            elif absent:
                self.notes.append("Its videos are missing. The numbers can still be read.")
            self.notes += [
                f"The depth camera {key} is left out, since its frames hold no distances."
                for key in unreadable
            ]
        given = None if self._sidecar else self.reading.depth_unit
        self._units = {key: cameras.unit(key, given) for key in self._keys.values() if key in maps}
        self.notes += [f"{key} is depth, read in {x}." for key, x in self._units.items() if x]
        self.mapping |= {f"camera {name}": key for name, key in self._keys.items()}
        sizes = {key: cameras.size(key) for key in self._keys.values()}
        for key, (height, width) in sizes.items():
            if (height, width) != cameras.declared_size(key):
                self.notes.append(f"{key} is {height}x{width}, whatever meta/info.json says.")
        return tuple(Camera(name, *sizes[key], key in maps) for name, key in self._keys.items())

    def _read(self, number: int, cameras: Sequence[Camera]) -> tuple[Episode, Frames]:
        meta, row = self._meta, self._rows[number]
        if meta.shared and meta.index(row) not in self._tables.episodes(meta.file(row)):
            self._find(row)
        name = meta.file(row)
        rows = self._tables.rows(name, meta.index(row) if meta.shared else None)
        require_size(len(rows))
        if not rows or meta.length(row) not in (None, len(rows)):
            listed = meta.length(row) or "none"
            raise HoneError(f"{name} has {len(rows)} rows of it, and the metadata lists {listed}")
        wanted = dict.fromkeys([*self._needed, *self._extras, "timestamp", "task_index"])
        columns = self._tables.numbers(name, rows, [*wanted])
        with np.errstate(over="ignore"):
            episode = self._plain(row, name, columns, len(rows))
        times = np.arange(len(rows)) / self._fps
        if "timestamp" in columns:
            times = _column(columns, "timestamp", 1, name)[:, 0].astype(np.float64)

        entry, shapes = self._sidecar_entry(row, columns), {}
        if entry:
            shapes = {names.EXTRAS + extra: shape for extra, shape in entry.extras.items()}
        extras = {"timestamp": times}
        for column in self._extras:
            if column in columns and (column in shapes or not entry):
                values = columns[column]
                shape = shapes.get(column, () if values.shape[1] == 1 else values.shape[1:])
                extras[column.removeprefix(names.EXTRAS)] = values.reshape(len(rows), *shape)

        count = len(rows) + bool(entry and entry.facts.last_state is not None)
        episode = replace(episode, frame_steps=np.arange(count if cameras else 0), extras=extras)
        episode = replace(episode, subtasks=self._subtasks.read(name, rows, times))
        if entry:  # The table's instruction wins, since LeRobot can edit it.
            instruction = self._tasks(row, columns)[0]
            episode = replace(entry.facts, instruction=instruction).restore(episode)
        assert self._cameras
        keys = {camera.name: self._keys[camera.name] for camera in cameras}
        frames = {n: self._cameras.frames(key, row, rows, times, count) for n, key in keys.items()}
        frames |= {n: self._metres(k, frames[n]) for n, k in keys.items() if k in self._units}
        return episode, at_steps(frames, episode.frame_steps)

    def _metres(self, key: str, frames: Iterator[NDArray[Any]]) -> Iterator[NDArray[Any]]:
        if not (unit := self._units[key]):
            return depth_maps.dequantised(frames, key, self._meta.features[key])
        if self._sidecar:
            return (depth.from_unit(frame, unit) for frame in frames)
        return depth.checked(frames, unit, key)

    def _plain(
        self, row: int, name: str, columns: Mapping[str, NDArray[Any]], steps: int
    ) -> Episode:
        def joined(widths: dict[str, int]) -> NDArray[np.float32]:
            arrays = [_column(columns, column, width, name) for column, width in widths.items()]
            return np.concatenate([np.empty((steps, 0)), *arrays], 1).astype(np.float32)

        states, actions = map(joined, self._parts.values())
        outcome = {k: _column(columns, c, 1, name)[:, 0] for k, c in self._outcome.items()}
        instructions = [_instruction(task) for task in self._tasks(row, columns)]
        return features.episode_of(instructions, states, actions, outcome)

    def _tasks(self, row: int, columns: Mapping[str, NDArray[Any]]) -> list[str]:
        """One for each step, or one for all."""
        meta, indices = self._meta, [-1]
        if "task_index" in columns:
            indices = _column(columns, "task_index", 1, meta.file(row))[:, 0].tolist()
        if len({*indices}) == 1:
            return [meta.tasks.get(indices[0], meta.first_tasks[row])]
        if unknown := {*indices} - meta.tasks.keys():
            raise HoneError(f"its task changes, and meta/tasks lacks the task_index {min(unknown)}")
        return [meta.tasks[index] for index in indices]

    def _sidecar_entry(
        self, row: int, columns: Mapping[str, NDArray[Any]]
    ) -> sidecar.SidecarEntry | None:
        if not self._sidecar:
            return None
        starts = (v[row] for k, v in self._meta.table.items() if k.endswith("/from_timestamp"))
        entry = self._sidecar.line(self._meta.index(row))
        if entry and entry.checksum == sidecar.checksum(columns, starts):
            return entry
        note = "Some episodes have changed since Hone wrote it: only their columns are read."
        self.notes += [note] * (note not in self.notes)
        return None


def _column(columns: Mapping[str, NDArray[Any]], column: str, width: int, file: str) -> Any:
    if column not in columns:
        raise HoneError(f"{file} has no column {column!r}")
    if (found := columns[column].shape[1]) != width:
        raise HoneError(f"{file} has {found} numbers a row in {column!r}, and should have {width}")
    if not (finite := np.isfinite(columns[column]).all(1)).all():
        raise HoneError(f"{file} has NaN or infinity in {column!r}, at step {finite.argmin()}")
    return columns[column]


def _instruction(task: str) -> str:
    """Some writers leave nothing but separators."""
    return task if task.strip(" \t\r\n|,;") else ""
