"""An episode of Minari's Arrow or Parquet storage, as columns."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from vla.data.formats.tables import TEXT, LazyColumn
from vla.data.limits import MAX_FRAME_BYTES, require_size
from vla.errors import HoneError
from vla.files import refuse_lfs_file

_PADDED = ("actions", "rewards", "terminations", "truncations")
"""These have a last row of filler, to be as long as the observations."""


def columns(path: Path) -> dict[str, LazyColumn]:
    if not path.is_file():
        raise HoneError(f"its file {path.name} is missing")
    try:
        schema, rows, fetch = _parquet(path) if path.suffix == ".parquet" else _arrow(path)
    except pa.ArrowException as error:
        refuse_lfs_file(path)
        raise HoneError(f"{path.name} is cut off or damaged ({error})") from error
    require_size(rows - 1)

    @cache
    def leaf(names: tuple[str, ...]) -> Any:
        array = fetch(names).column(names[0])
        array.validate(full=True)  # Arrow trusts a file's offsets, and would read beyond it.
        return pc.struct_field(array, list(names[1:])) if names[1:] else array

    def read(names: tuple[str, ...], first: int, stop: int) -> NDArray[Any]:
        array = leaf(names)[first:stop].combine_chunks()
        if pa.types.is_fixed_size_list(array.type):
            return array.flatten().to_numpy(False, True).reshape(len(array), array.type.list_size)
        return array.to_numpy(False, True)

    found = {}
    for names, kind in _leaves(schema, ()):
        listed = pa.types.is_fixed_size_list(kind)
        length = max(rows - (names[0] in _PADDED), 0)
        shape = (length, kind.list_size) if listed else (length,)
        dtype = _dtype(kind.value_type if listed else kind)
        found["/".join(names)] = LazyColumn(shape, dtype, partial(read, names))
    return found


def _arrow(path: Path) -> tuple[Any, int, Callable[[tuple[str, ...]], Any]]:
    """Mapped, so that frames are not read unless they are asked for."""
    table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    return table.schema, table.num_rows, lambda names: table


def _parquet(path: Path) -> tuple[Any, int, Callable[[tuple[str, ...]], Any]]:
    file = pq.ParquetFile(path)
    groups = (file.metadata.row_group(at) for at in range(file.num_row_groups))
    if sum(group.total_byte_size for group in groups) > MAX_FRAME_BYTES:
        raise HoneError(f"it would take more than {MAX_FRAME_BYTES >> 30} GiB, the limit")
    return file.schema_arrow, file.metadata.num_rows, lambda names: file.read([".".join(names)])


def _leaves(fields: Any, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*above, field.name))
        else:
            yield (*above, field.name), field.type


def _dtype(kind: Any) -> np.dtype[Any]:
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return TEXT
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return pa.array([], kind).to_numpy(False).dtype if numeric else np.dtype(object)
