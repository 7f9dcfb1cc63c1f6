"""What features.json declares, and an episode's features as columns. No class in it is imported."""

import math
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vla.data.formats import images
from vla.data.formats.tables import TEXT, LazyColumn, dig
from vla.data.limits import MAX_SIDE
from vla.errors import HoneError

STEPS = "steps/"
_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
_MAX_NESTING, _MAX_ROW_BYTES = 16, 2**28


@dataclass(frozen=True)
class Feature:
    shape: tuple[int, ...]
    """Of one step. An image's sides are -1 if they vary."""
    dtype: np.dtype[Any]
    encoding: str
    """One of none, bytes, zlib and image."""

    def rows(self, stored: Any) -> int:
        """How many a `tf.train.Feature` holds."""
        each = math.prod(self.shape) if self.encoding == "none" else 1
        return len(self._values(stored)) // each

    def column(self, name: str, stored: Any) -> LazyColumn:
        values, rows, shape = self._values(stored), self.rows(stored), self.shape
        if self.encoding == "none":
            if len(values) % math.prod(shape):
                raise HoneError(f"{name} has {len(values):,} values, which are no rows of {shape}")
            dtype = object if self.dtype == TEXT else self.dtype
            whole = cache(lambda: _array(values, dtype).reshape(rows, *shape))
            return LazyColumn((rows, *shape), self.dtype, lambda a, b: whole()[a:b])
        if self.encoding == "image":
            if min(shape) < 0:
                shape = (*((rows and images.sides(values[0])) or (0, 0)), shape[2])
            shape = (*shape[:2], 3 if self.dtype == np.uint8 and "depth" not in name else shape[2])
        decode: Callable[..., NDArray[Any] | None] = _image if self.encoding == "image" else _tensor

        def row(step: int) -> NDArray[Any]:
            fits = math.prod(shape) * self.dtype.itemsize <= _MAX_ROW_BYTES
            if not fits or (found := decode(values[step], shape, self)) is None:
                raise HoneError(f"{name} at step {step} is damaged, or is not of the shape {shape}")
            return found

        return LazyColumn(
            (rows, *shape), self.dtype, lambda a, b: np.stack([*map(row, range(a, b))])
        )

    def _values(self, stored: Any) -> Any:
        if self.encoding != "none" or self.dtype == TEXT:
            return stored.bytes_list.value
        return stored.float_list.value if self.dtype.kind == "f" else stored.int64_list.value


def declared_features(node: Any, path: str = "") -> Iterator[tuple[str, Feature | None]]:
    """By their names in an Example, in order. One that Hone cannot read is None."""
    if path.count("/") > _MAX_NESTING:
        raise HoneError(f"its features are nested more than {_MAX_NESTING} deep")
    if isinstance(members := dig(node, "featuresDict", "features"), dict):
        for name in sorted(members):
            yield from declared_features(members[name], f"{path}{name}/")
    elif path == STEPS and (step := dig(node, "sequence", "feature")) and "featuresDict" in step:
        yield from declared_features(step, path)
    else:
        yield path.removesuffix("/"), _leaf(node) if isinstance(node, dict) else None


def _leaf(node: dict[str, Any]) -> Feature | None:
    if "text" in node:
        return Feature((), TEXT, "none")
    if "classLabel" in node:
        return Feature((), np.dtype(np.int64), "none")
    given = node.get("tensor") or node.get("image")
    shape = tuple(map(int, dig(given, "shape", "dimensions") or ()))
    dtype, encoding = str(dig(given, "dtype")), str(dig(given, "encoding") or "none").lower()
    if "image" in node:
        readable = dtype in ("uint8", "uint16", "float32") and len(shape) == 3
        return Feature(shape, np.dtype(dtype), "image") if readable else None
    if min(shape, default=1) < 1 or encoding not in ("none", "bytes", "zlib"):
        return None
    if dtype in ("string", "str", "object"):
        return Feature(shape, TEXT, "none")
    return Feature(shape, np.dtype(dtype), encoding) if _NUMBERS.fullmatch(dtype) else None


def _array(values: Any, dtype: Any) -> NDArray[Any]:
    """A uint64 is stored as the int64 with the same bits, which casting undoes."""
    return np.array([*values], object) if dtype is object else np.asarray(values).astype(dtype)


def _tensor(data: bytes, shape: tuple[int, ...], feature: Feature) -> NDArray[Any] | None:
    size = math.prod(shape) * feature.dtype.itemsize
    try:
        raw = (
            zlib.decompressobj().decompress(data, size + 1) if feature.encoding == "zlib" else data
        )
    except zlib.error:
        return None
    return np.frombuffer(raw, feature.dtype).reshape(shape) if len(raw) == size else None


def _image(data: bytes, shape: tuple[int, ...], feature: Feature) -> NDArray[Any] | None:
    if images.sides(data) != shape[:2] or max(shape) > MAX_SIDE:
        return None
    if feature.dtype == np.uint8:
        return images.decoded(data, cv2.IMREAD_COLOR_RGB)
    image = images.decoded(data, cv2.IMREAD_UNCHANGED)
    if image is not None and feature.dtype == np.float32 and image.shape[2:] == (4,):
        # The four bytes of each number are the channels of an RGBA PNG.
        image = np.ascontiguousarray(image[..., [2, 1, 0, 3]]).view(np.float32)
    if image is None or image.dtype != feature.dtype or image.size != math.prod(shape):
        return None
    return image.reshape(shape)[..., ::-1]
