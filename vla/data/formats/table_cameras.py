"""A table's cameras: which columns they are, and their frames."""

import re
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from vla.data import depth
from vla.data.formats import images
from vla.data.formats.tables import Dialect, EpisodeTable, LazyColumn
from vla.data.limits import MAX_SIDE
from vla.data.reading import DepthUnit, Reading
from vla.errors import HoneError
from vla.spec import Camera

_BLOCK_BYTES = 2**25
_MIRRORED = ("image", "wrist_image")
"""The cameras that `sim=libero` mirrors, as the published models expect."""


def camera_columns(table: EpisodeTable) -> dict[str, str]:
    """obs/agentview_image is "agentview", and obs/sensor_data/base_camera/rgb "base_camera".

    The depth beside that is "base_camera_depth".
    """
    found: dict[str, str] = {}
    columns, group = table.columns, table.dialect.observations
    own = [name for name in columns if not name.startswith(("next_", "extras/", "infos/extras/"))]
    for name in (name for name in own if columns[name].image_size(name)):
        short = re.sub(r"[_/](rgb|image)$", "", name).rpartition("/")[2]
        short = "image" if short == group else short
        found[name.replace("/", "_") if short in found else short] = name
    for name in (name for name in own if columns[name].depth_size(name)):
        *above, short = name.removeprefix(f"{group}/").split("/")
        if short == "depth" and above:
            short = above[-1]
        short += "_depth" * ("depth" not in short.lower())
        found[name.replace("/", "_") if short in found else short] = name
    return found


def camera_of(name: str, column: str, array: LazyColumn) -> Camera:
    if size := array.depth_size(column):
        return Camera(name, *size, depth=True)
    return Camera(name, *array.image_size(column) or (0, 0))


def depth_unit(column: str, array: LazyColumn, dialect: Dialect, reading: Reading) -> DepthUnit:
    if dialect.header and array.unit:
        return depth.unit_of(column, array.unit)
    usual = dialect.integer_depth if array.dtype.kind in "iu" else None
    return depth.unit_of(column, reading.depth_unit, array.unit, usual)


def frames_of(
    camera: Camera,
    column: str,
    pieces: list[LazyColumn],
    count: int,
    dialect: Dialect,
    reading: Reading,
) -> Iterator[NDArray[Any]]:
    """The first `count` rows of `pieces`, which are those of `column`."""
    for piece in pieces:
        found = camera_of(camera.name, column, piece)
        sides = found.height, found.width
        if reading.image_size and 0 < min(sides) <= max(sides) <= MAX_SIDE:
            found = found.sized(camera.height, camera.width)
        if found != camera:
            raise HoneError(f"its frames of the shape {piece.shape[1:]} do not fit {camera}")
    frames: Iterator[NDArray[Any]] = _rows(pieces, count)
    if not camera.depth:
        white = images.brightest(_rows(pieces, count)) if pieces[0].dtype.kind == "f" else 255
        frames = (images.rgb(frame, white, column) for frame in frames)
    elif dialect.header and pieces[0].unit == "mm":
        frames = (depth.from_unit(frame, "mm") for frame in frames)
    else:
        frames = depth.checked(frames, depth_unit(column, pieces[0], dialect, reading), column)
    down = -1 if dialect.upside_down else 1
    across = -1 if dialect.libero and camera.name in _MIRRORED else 1
    for frame in frames:
        yield frame[::down, ::across]


def _rows(pieces: list[LazyColumn], count: int) -> Iterator[NDArray[Any]]:
    """The first `count` of them all, read a block at a time."""
    for piece in pieces:
        rows, block = min(len(piece), count), _BLOCK_BYTES // piece.width // piece.dtype.itemsize
        for first in range(0, rows, block or 1):
            yield from piece.read(first, min(first + (block or 1), rows))
        count -= rows
