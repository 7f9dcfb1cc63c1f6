"""A replay buffer: the arrays in data/ have the episodes end to end, cut by meta/episode_ends."""

import os
import re
from dataclasses import replace
from typing import NoReturn

import numpy as np

from vla.data.formats import tables
from vla.data.formats.table_reader import TableDataset
from vla.data.formats.tables import Dialect, EpisodeTable, LazyColumn
from vla.data.formats.zarr_buffers.arrays import open_column
from vla.data.formats.zarr_buffers.files import Archive, Folder
from vla.data.limits import MAX_EPISODES, MAX_WIDTH
from vla.errors import HoneError

ENDS = "meta/episode_ends"
_ROLES = {
    "reward": ("data/reward", "data/rewards"),
    "success": ("data/success",),
    "timestamp": ("data/timestamp",),
}
_UMI = {
    "eef_pos": ("x", "y", "z"),
    "eef_rot_axis_angle": ("rx", "ry", "rz"),
    "gripper_width": ("gripper_width",),
}
_PUSHT = {"data/state": (5,), "data/keypoint": (9, 2), "data/action": (2,)}
_NEXT = "next step's "


class ZarrDataset(TableDataset):
    _files: Folder | Archive | None = None

    def _index(self) -> None:
        with tables.prefix_errors(self.path):
            self._files = files = Folder(self.path) if self.path.is_dir() else Archive(self.path)
            self._cut(open_column(files, ENDS, fill=False))
            fill = self.reading.fill_chunks
            found = {path: open_column(files, path, fill=fill) for path in files.nodes("data")}
            self._arrays = {path: column for path, column in found.items() if column is not None}
            self._dialect = self._describe()
        self.labels = [f"episode {number}" for number in range(len(self._edges) - 1)]
        if (spare := min(map(len, self._arrays.values()), default=0) - self._edges[-1]) > 0:
            self.notes.append(f"Rows after the last of {ENDS} are not read: {spare:,}.")
        if self.path.name == "replay_buffer.zarr" and os.path.isdir(self.path.parent / "videos"):
            self.notes.append("The folder videos/ beside it is not read.")

    def _cut(self, ends: LazyColumn | None) -> None:
        if ends is None:
            raise HoneError(f"it has no {ENDS}, as Diffusion Policy's and UMI's replay buffers do")
        if len(ends.shape) > 1 or ends.dtype.kind not in "iu" or len(ends) > MAX_EPISODES:
            raise HoneError(f"{ENDS} must be a list of at most {MAX_EPISODES:,} whole numbers")
        self._edges: list[int] = [0, *ends.read(0, len(ends)).tolist()]
        if (np.diff(self._edges) < 0).any():
            raise HoneError(f"{ENDS} must rise. It has the row at which each episode has ended")

    def _describe(self) -> Dialect:
        arrays = self._arrays
        dialect = Dialect("zarr replay buffer", "data", action=("data/action",), roles=_ROLES)
        if (given := arrays.get("data/action")) is not None and given.width <= MAX_WIDTH:
            dialect.names["data/action"] = tuple(f"action_{i}" for i in range(given.width))
        robots = (re.fullmatch(r"data/(robot\d+)_eef_pos", name) for name in arrays)
        pose = {
            name: tuple(f"{robot[1]}_{axis}" for axis in axes)
            for robot in filter(None, robots)
            for part, axes in _UMI.items()
            if (name := f"data/{robot[1]}_{part}") in arrays
        }
        if any(name.endswith("_eef_rot_axis_angle") for name in pose):
            dialect = replace(dialect, format="UMI zarr", state=tuple(pose), state_field="pose")
            if "data/action" in arrays or self.reading.action is not None:
                return replace(dialect, names=dialect.names | pose)
            action = {_NEXT + name: names for name, names in pose.items()}
            note = "It has no actions, so each is the next step's pose and gripper width."
            return replace(dialect, action=tuple(action), names=pose | action, notes=[note])
        is_pusht = all(k in arrays and arrays[k].shape[1:] == v for k, v in _PUSHT.items())
        if is_pusht and "data/img" in arrays and self.reading.state is None:
            note = "The state is the pusher's position. read.state=[state] adds the block's pose."
            return replace(dialect, state=("data/state:0-1",), notes=[note])
        taken = {*dialect.action, *(name for names in _ROLES.values() for name in names)}
        taken.update(f"data/{name.removeprefix('data/')}" for name in self.reading.action or ())
        vectors = [
            k for k, v in arrays.items() if v.numeric and len(v.shape) <= 2 and k not in taken
        ]
        return replace(dialect, state=self._default_state(vectors, "data", ("state", "obs")))

    def _table(self, number: int) -> EpisodeTable:
        first, stop = self._edges[number : number + 2]
        found = {
            name: column.window(first, stop)
            if stop <= len(column)
            else _short(name, column, stop - first)
            for name, column in self._arrays.items()
        }
        if following := [name for name in self._dialect.action if name.startswith(_NEXT)]:
            steps = max(stop - first - 1, 0)
            found |= {
                name: found[name.removeprefix(_NEXT)].window(1, steps + 1) for name in following
            }
            for name, column in found.items():
                if column.width == 1 and name not in (*following, *self._dialect.names):
                    found[name] = column.window(0, steps)
        return EpisodeTable(found, self._dialect)

    def close(self) -> None:
        if self._files:
            self._files.close()


def _short(name: str, column: LazyColumn, rows: int) -> LazyColumn:
    """Of an array that ends before the episode does, which matters only if it is read."""

    def read(first: int, stop: int) -> NoReturn:
        raise HoneError(f"{name} ends after {len(column):,} rows, before {ENDS} does")

    return replace(column, shape=(rows, *column.shape[1:]), read=read)
