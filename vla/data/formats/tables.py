"""An episode as named arrays, which are read only when they are needed."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vla.data import depth
from vla.data.episode import Source
from vla.data.formats import images
from vla.data.limits import untrusted_json
from vla.data.reading import DepthUnit
from vla.errors import HoneError
from vla.files import read_json

TEXT = np.dtype(str)
READ_ERRORS: tuple[type[Exception], ...]
READ_ERRORS = (OSError, ValueError, LookupError, RuntimeError, TypeError, OverflowError)
"""What h5py and pyarrow raise for a damaged file."""
_MAX_JSON = 256 * 2**20


@dataclass(frozen=True)
class LazyColumn:
    shape: tuple[int, ...]
    """Rows first."""
    dtype: np.dtype[Any]
    read: Callable[[int, int], NDArray[Any]]
    """The rows from one up to another."""
    unit: str = ""
    """If the file states one."""

    @staticmethod
    def of(rows: NDArray[Any]) -> "LazyColumn":
        return LazyColumn(rows.shape, rows.dtype, lambda a, b: rows[a:b])

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def numeric(self) -> bool:
        return self.dtype.kind in "biuf"

    def image_size(self, name: str) -> tuple[int, int] | None:
        """The height and width, if its rows are frames."""
        return images.array_sides(name, self.shape[1:], self.dtype)

    def depth_size(self, name: str) -> tuple[int, int] | None:
        """The height and width, if its rows are depth maps, by its name or by its unit."""
        measured = self.shape[3:] == (1,) and self.unit in depth.PER_METRE
        return depth.array_sides("depth" if measured else name, self.shape[1:], self.dtype)

    def window(self, first: int, stop: int) -> "LazyColumn":
        shape = (stop - first, *self.shape[1:])
        return replace(self, shape=shape, read=lambda a, b: self.read(first + a, first + b))

    def dimensions(self, first: int, stop: int) -> "LazyColumn":
        """Those numbers of each row."""

        def read(a: int, b: int) -> NDArray[Any]:
            return self.read(a, b).reshape(b - a, self.width)[:, first:stop]

        return replace(self, shape=(len(self), stop - first), read=read)


@dataclass
class Dialect:
    """A file's settings for all its episodes, and the conventions of its format."""

    format: str
    observations: str
    """The array or the group that holds them."""
    final: bool = False
    """Whether they have a row for after the last action. If not, "next_" columns may hold it."""
    spaces: bool = False
    """Whether it declares its action space, so that all the columns of that are the action."""
    state: tuple[str, ...] | None = None
    """The columns of the state, if the format has usual ones."""
    state_field: str = ""
    """The name of the one field that those make together. By default, each is a field."""
    action: tuple[str, ...] = ("actions",)
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By column, those of its dimensions, if it has so many."""
    roles: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The format's own columns for "reward", "success" and the like."""
    integer_depth: DepthUnit | None = None
    """The unit of its depth maps of whole numbers, if the format fixes one."""
    libero: bool = False
    upside_down: bool = False
    sparse: bool = False
    """Whether there is a reward only on success."""
    fps: float | None = None
    limit: float | None = None
    """The steps after which time runs out."""
    control: str = ""
    """The file's word for what its actions mean."""
    instruction: str = ""
    source: Source = Source.UNKNOWN
    header: str | None = None
    """The JSON of an `ExportHeader`, if Hone wrote the file."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class EpisodeTable:
    columns: dict[str, LazyColumn]
    """By their paths, as in "obs/eef_pos"."""
    dialect: Dialect
    instruction: str = ""
    success: bool | None = None
    kept: str | None = None
    """The JSON of an `EpisodeHeader`, if Hone wrote the episode."""


def successors(column: LazyColumn, after: LazyColumn) -> LazyColumn | None:
    """`after` without its one spare row, so that row t follows row t of `column`.

    The spare one may be the first or the last. None if the rows do not show which.
    """
    rows = len(column)
    first = max(rows - 8, 1)
    if first >= rows or after.shape[1:] != column.shape[1:] or column.width > 2**24:
        return None
    known, candidates = column.read(first, rows), after.read(first - 1, rows)
    agreeing = [sum(map(np.array_equal, known, candidates[spare:])) for spare in (0, 1)]
    start = int(agreeing[1] > agreeing[0])
    return after.window(start, start + rows) if any(agreeing) else None


def under(name: str, group: str) -> bool:
    return name == group or name.startswith(f"{group}/")


def natural(name: str) -> list[tuple[str, int, str]]:
    """A key that sorts demo_10 after demo_2."""
    runs = re.findall(r"(\D*)0*(\d*)", name)
    return [(letters, len(digits), digits) for letters, digits in runs]


def text(value: object) -> str:
    """What h5py gives for a string, in any of its forms. Anything else is empty."""
    if isinstance(value, np.ndarray) and value.size:
        value = value.flat[0]
    if isinstance(value, str):
        value = value.encode(errors="surrogatepass")
    if not isinstance(value, bytes):
        return ""
    try:
        return value.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError as error:
        raise HoneError(f"its text {value[:40]!r} is not UTF-8. Write it again as that") from error


def parsed(source: str, what: str) -> dict[str, Any]:
    """A JSON object, which is empty for no text. None of it can name a class to import."""
    try:
        found = untrusted_json(source or "{}")
    except ValueError as error:
        raise HoneError(f"{what} is not JSON ({error}). Correct it, or remove it") from error
    if not isinstance(found, dict):
        raise HoneError(f"{what} is not a JSON object. Correct it, or remove it")
    return found


def read_metadata(path: Path) -> dict[str, Any]:
    """A JSON object that may be large: Minari lists the limits of every pixel."""
    if (size := path.stat().st_size) > _MAX_JSON:
        raise HoneError(f"{path.name} is over {_MAX_JSON >> 20} MB, which is the limit")
    found = json.loads(path.read_bytes()) if size > 2**23 else read_json(path)
    if not isinstance(found, dict):
        raise HoneError(f"{path.name} is not a JSON object. Restore it from a copy")
    return found


def dig(data: object, *keys: str) -> Any:
    """`data[keys[0]][keys[1]]...`, or None."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def number(value: object) -> float | None:
    """None for anything but a number."""
    numeric = isinstance(value, int | float | np.integer | np.floating)
    return float(value) if numeric and not isinstance(value, bool) else None  # type: ignore[arg-type]


def count(value: object) -> int | None:
    found = number(value)
    return int(found) if found is not None and found.is_integer() else None


@contextmanager
def prefix_errors(where: object) -> Iterator[None]:
    """Put `where` before any error, and make a library's into a HoneError."""
    try:
        yield
    except HoneError as error:
        raise HoneError(f"{where}: {str(error).rstrip('.')}.") from error
    except READ_ERRORS as error:
        raise HoneError(f"{where} cannot be read ({error}). Copy it again.") from error
