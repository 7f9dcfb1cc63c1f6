"""Minari datasets, in any of its storages. The environment that they name is never made."""

import math
import re
from collections.abc import Iterator
from typing import Any

import cv2
import h5py
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vla.data.dataset import DeclaredStats
from vla.data.formats import hdf5_files, images, minari_arrow, tables
from vla.data.formats.table_reader import TableDataset
from vla.data.formats.tables import READ_ERRORS, Dialect, EpisodeTable, LazyColumn
from vla.data.limits import path_within
from vla.errors import HoneError

_VERSIONS, _STORAGES = ("0.4", "0.5"), ("hdf5", "arrow", "parquet")
_LIMITS = re.compile(r'"(low|high)":\s*\[[-+.,\w\s\[\]]*\]')


class MinariDataset(TableDataset):
    errors = (*READ_ERRORS, pa.ArrowException)
    _file: h5py.File | None = None

    def _index(self) -> None:
        with tables.prefix_errors(self.path / "data" / "metadata.json"):
            metadata = tables.read_metadata(path_within(self.path, "data/metadata.json"))
            self._describe(metadata)
        if self._storage == "hdf5":
            with tables.prefix_errors(self.path / "data" / "main_data.hdf5"):
                names = hdf5_files.members(self._main())
        else:
            names = [f"episode_{folder.name}" for folder in (self.path / "data").iterdir()]
        episodes = (name for name in names if re.fullmatch(r"episode_\d+", name))
        self.labels = sorted(episodes, key=tables.natural)
        numbers = {label: number for number, label in enumerate(self.labels)}
        for split in ("train", "valid"):
            listed = tables.dig(metadata, "splits", split)
            labels = (f"episode_{index}" for index in (listed if isinstance(listed, list) else ()))
            if present := [numbers[label] for label in labels if label in numbers]:
                self.splits[split] = present

    def _describe(self, metadata: dict[str, Any]) -> None:
        version = metadata.get("minari_version")
        series = re.search(r"\d+\.\d+", str(version))
        if not series or series[0] not in _VERSIONS:
            raise HoneError(
                f"its minari_version is {version!r}, and Hone reads {' and '.join(_VERSIONS)}. "
                "Upgrade hone-vla, or save it with one of those"
            )
        self._storage = metadata.get("data_format", "hdf5")
        if self._storage not in _STORAGES:
            raise HoneError(
                f"its data_format is {self._storage!r}, and Hone reads {', '.join(_STORAGES)}"
            )
        self.declared = DeclaredStats(
            tables.count(metadata.get("total_episodes")), tables.count(metadata.get("total_steps"))
        )
        self._spaces: dict[str, dict[str, Any]] = {}
        for name, key in (("observations", "observation_space"), ("actions", "action_space")):
            if not isinstance(source := metadata.get(key, ""), str):
                raise HoneError(f"its {key} is not JSON in a string. Restore it from a copy")
            space = tables.parsed(_LIMITS.sub(r'"\1":0', source), f"its {key}")
            self._spaces |= _leaves(space, name, "_index_" * (self._storage == "hdf5"))
        discrete = [
            f"{name} is discrete, and is read as a number."
            for name, space in self._spaces.items()
            if name.startswith("actions") and "Discrete" in str(space.get("type"))
        ]
        self._dialect = Dialect(
            f"Minari ({self._storage})",
            "observations",
            final=True,
            spaces=True,
            header=tables.text(metadata.get("hone")) or None,
            notes=discrete,
        )

    def _main(self) -> h5py.File:
        if self._file is None:
            self._file = hdf5_files.open_file(path_within(self.path, "data/main_data.hdf5"))
        return self._file

    def _table(self, number: int) -> EpisodeTable:
        label, kept = self.labels[number], None
        if self._storage == "hdf5":
            group = hdf5_files.child(self._main(), label)
            found, kept = hdf5_files.columns(group), hdf5_files.attribute(group, "hone") or None
        else:
            file = f"data/{label.removeprefix('episode_')}/part-0.{self._storage}"
            found = minari_arrow.columns(path_within(self.path, file))
        # In the order of the spaces, which is the same in each storage.
        shaped = {k: _shaped(found[k], space) for k, space in self._spaces.items() if k in found}
        rest = {name: column for name, column in found.items() if name not in shaped}
        return EpisodeTable(shaped | rest, self._dialect, kept=kept)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None


def _leaves(space: Any, path: str, index: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each simple space within `space`, by its column. `index` begins a Tuple's members' names."""
    if not isinstance(space, dict):
        raise HoneError(f"the space of {path} is not a JSON object. Restore it from a copy")
    inner = space.get("subspaces")
    if isinstance(inner, list):
        inner = {f"{index}{at}": member for at, member in enumerate(inner)}
    if isinstance(inner, dict):
        for name, member in inner.items():
            yield from _leaves(member, f"{path}/{name}", index)
    else:
        yield path, space


def _shaped(column: LazyColumn, space: dict[str, Any]) -> LazyColumn:
    """`column` as its space has it. Arrow's rows are flat, and images may be JPEG in either."""
    sides = space.get("shape")
    if not isinstance(sides, list) or not all(type(side) is int and side > 0 for side in sides):
        return column
    shape = tuple(sides)
    if len(shape) < 2 or len(column.shape) > 2:
        return column
    if column.numeric and column.width == math.prod(shape):
        return LazyColumn(
            (len(column), *shape), column.dtype, lambda a, b: column.read(a, b).reshape(-1, *shape)
        )
    if space.get("dtype") != "uint8" or shape[2:] not in ((), (3,)) or column.width > 2**26:
        return column

    def read(first: int, stop: int) -> NDArray[np.uint8]:
        return np.stack([_decoded(bytes(data), shape) for data in column.read(first, stop)])

    return LazyColumn((len(column), *shape), np.dtype(np.uint8), read)


def _decoded(jpeg: bytes, shape: tuple[int, ...]) -> NDArray[Any]:
    colour = cv2.IMREAD_COLOR_RGB if shape[2:] else cv2.IMREAD_GRAYSCALE
    if images.sides(jpeg) == shape[:2] and (frame := images.decoded(jpeg, colour)) is not None:
        return frame
    raise HoneError(f"one of its frames is not a whole JPEG of {shape[0]}x{shape[1]}")
