"""One episode's rows out of parquet files that may hold thousands."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from vla.data.limits import path_within
from vla.errors import HoneError
from vla.files import refuse_lfs_pointer

_MAX_VALUES = 2**28
"""That are decoded at once."""
_KEPT_BYTES = 2**28
"""Of row groups that hold several episodes, which are kept for the next."""


class CutOffError(HoneError):
    """A parquet file has no end, or is otherwise damaged."""


@contextmanager
def opened(root: Path, name: str) -> Iterator[pq.ParquetFile]:
    if not (path := path_within(root, name)).is_file():
        raise HoneError(f"{name} is missing. Download it")
    with _read_errors(path, name), _open(path) as file:
        yield file


def _open(path: Path) -> pq.ParquetFile:
    return pq.ParquetFile(pa.OSFile(str(path)), buffer_size=2**20, pre_buffer=False)


@contextmanager
def _read_errors(path: Path, name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        with path.open("rb") as file:
            refuse_lfs_pointer(file.read(40), name)
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise CutOffError(
            f"{name} is cut off or damaged ({cause}), as a recording that crashed or a broken "
            "download leaves it"
        ) from error


def _plain(cell: pa.Scalar) -> Any:
    """Lists within lists become one flat array, and a list of structs a list of dicts."""
    cell = cell.value if isinstance(cell, pa.ExtensionScalar) and cell.is_valid else cell
    if not (isinstance(cell, pa.ListScalar) and cell.is_valid):
        return cell.as_py()
    values = cell.values
    while isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        values = values.flatten()
    if isinstance(values, pa.StructArray):
        return values.to_pylist()
    return values.to_numpy(zero_copy_only=False)


class ParquetReader:
    """Keeps one file open, and remembers where the episodes lie in each that it has seen."""

    def __init__(self, root: Path) -> None:
        self._root, self._name = root, ""
        self._file: Any = None
        self._edges = np.zeros(1, np.int64)
        """The first row of each row group of the open file, and then its length."""
        self._runs: dict[str, tuple[NDArray[Any], NDArray[np.int64]]] = {}
        self._kept: dict[tuple[str, int, tuple[str, ...]], pa.Table] = {}
        self._cursors: dict[str, tuple[int, Iterator[Any]]] = {}

    def close(self) -> None:
        self._cursors.clear()
        if self._file:
            self._file.close(force=True)
        self._name, self._file = "", None

    def rows(self, name: str, episode: int | None) -> range:
        """Those of `episode`, or all."""
        with self._using(name):
            if episode is None:
                return range(self._edges[-1])
        owners, starts = self._episodes(name)
        if len(runs := np.flatnonzero(owners == episode)) != 1:
            what = "its rows scattered among others" if len(runs) else "none of its rows"
            raise HoneError(f"{name} has {what}")
        return range(starts[runs[0]], starts[runs[0] + 1])

    def episodes(self, name: str) -> list[float]:
        """The indices of those that have rows in the file."""
        return list(self._episodes(name)[0].tolist())

    def numbers(self, name: str, rows: range, columns: Sequence[str]) -> dict[str, NDArray[Any]]:
        """[T, width] for each of `columns` that the file has."""
        with self._using(name):
            columns, pieces = tuple(c for c in columns if c in self._file.schema_arrow.names), []
            for group in (groups := self._groups(rows)):
                first, end = self._edges[group : group + 2]
                if (table := self._kept.pop((name, group, columns), None)) is None:
                    self._require_size(groups, columns)
                    table = self._file.read_row_group(group, columns, use_threads=False)
                if first < rows.start or rows.stop < end:
                    self._keep((name, group, columns), table)
                start = max(rows.start, first)
                pieces.append(table.slice(start - first, rows.stop - start))
            table = pa.concat_tables(pieces)
            return {column: self._numbers(table, column) for column in columns}

    def cells(self, name: str, rows: range, column: str) -> Iterator[Any]:
        """Of a column that is too large to hold. It goes on from the last call, if that can be."""
        with self._using(name):
            if column not in self._file.schema_arrow.names:
                raise HoneError(f"{name} has no column {column!r}")
            group = self._groups(rows).start
            row, cells = self._cursors.pop(column, (-1, iter(())))
            if not self._edges[group] <= row <= rows.start:
                groups, row = range(group, len(self._edges) - 1), self._edges[group]
                batches = self._file.iter_batches(8, groups, [column], use_threads=False)
                cells = (cell for batch in batches for cell in batch[column])
            for place, cell in zip(range(row, rows.stop), cells, strict=False):
                if place >= rows.start:
                    yield _plain(cell)
            self._cursors[column] = rows.stop, cells

    def _episodes(self, name: str) -> tuple[NDArray[Any], NDArray[np.int64]]:
        if name not in self._runs:
            with self._using(name):
                self._require_size(range(len(self._edges) - 1), ["episode_index"])
                table = self._file.read(["episode_index"], use_threads=False)
                owners = self._numbers(table, "episode_index")[:, :1].ravel()
                starts = np.flatnonzero(np.diff(owners, prepend=np.nan) != 0)
                self._runs[name] = owners[starts], np.append(starts, len(owners))
        return self._runs[name]

    @contextmanager
    def _using(self, name: str) -> Iterator[None]:
        with _read_errors(self._root / name, name):
            if name != self._name:
                self.close()
                self._file, self._name = _open(path_within(self._root, name)), name
                metadata = self._file.metadata
                sizes = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
                self._edges = np.cumsum([0, *sizes])
            yield

    def _groups(self, rows: range) -> range:
        first, last = self._edges.searchsorted([rows.start, rows.stop - 1], "right") - 1
        return range(first, last + 1)

    def _keep(self, key: tuple[str, int, tuple[str, ...]], table: pa.Table) -> None:
        """The last is kept, and while they fit, the earlier ones that are slow to read."""
        sizes = {other: kept.nbytes for other, kept in self._kept.items()}
        total = table.nbytes + sum(sizes.values())
        for other, size in sizes.items():
            if size < 2**20 or total > _KEPT_BYTES:
                total -= size
                del self._kept[other]
        self._kept[key] = table

    def _require_size(self, groups: range, columns: Sequence[str]) -> None:
        """A small file can hold a vast count of equal values."""
        metadata, within = self._file.metadata, tuple(f"{column}." for column in columns)
        paths = (self._file.schema.column(i).path for i in range(metadata.num_columns))
        leaves = [i for i, path in enumerate(paths) if f"{path}.".startswith(within)]
        count = sum(metadata.row_group(g).column(i).num_values for g in groups for i in leaves)
        if count > _MAX_VALUES:
            raise HoneError(
                f"{self._name} would have {count:,} numbers decoded at once, and the limit is "
                f"{_MAX_VALUES:,}. Write it as smaller files"
            )

    def _numbers(self, table: pa.Table, column: str) -> NDArray[Any]:
        where = f"the column {column!r} of {self._name}"
        if table.column_names.count(column) != 1:
            raise HoneError(f"{where} is missing")
        values = table[column].combine_chunks()
        while not values.null_count:
            if isinstance(values, pa.ExtensionArray):
                values = values.storage
            elif isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
                if len(pc.unique(values.value_lengths())) > 1:
                    raise HoneError(f"{where} has rows of uneven lengths")
                values = values.flatten()
            elif (array := values.to_numpy(zero_copy_only=False)).dtype.kind in "biuf":
                return array.reshape(len(table), len(array) // max(len(table), 1)).copy()
            else:
                raise HoneError(f"{where} holds {values.type}, and not numbers")
        raise HoneError(f"{where} has empty cells")
