"""Frames within a dataset, as PNG, JPEG or arrays.

Check `sides` before decoding, since a few bytes can ask for gigabytes.
"""

import re
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vla.errors import HoneError

_NO_COLOUR = re.compile("depth|point|pcd|xyz|normal|flow|seg|mask|tactile|force")


def sides(data: bytes) -> tuple[int, int] | None:
    """The height and width that its header claims. None unless it is a whole PNG or JPEG."""
    if data.startswith(b"\x89PNG") and data.rfind(b"IEND") >= 24:
        width, height = struct.unpack_from(">II", data, 16)
        return height, width
    at = 2 if data.startswith(b"\xff\xd8") else len(data)
    while at + 9 <= len(data) and data[at] == 0xFF:
        marker, length, _, height, width = struct.unpack_from(">BHBHH", data, at + 1)
        if marker in (0xC0, 0xC1, 0xC2):  # The start of the frame. FF D9 is its end.
            return (height, width) if data.rfind(b"\xff\xd9") > at else None
        at += 1 if marker == 0xFF else 2 + length
    return None


def is_depth(data: bytes) -> bool:
    """Whether it is a PNG with one channel of 16 bits. As colour, that would be all but black."""
    return data.startswith(b"\x89PNG") and data[24:26] == b"\x10\x00"


def array_sides(name: str, shape: Sequence[int], dtype: np.dtype[Any]) -> tuple[int, int] | None:
    """The height and width, if such an array is RGB, with the channels last or first, or grey."""
    is_bytes = dtype == np.uint8
    if not is_bytes and (dtype.kind not in "iuf" or _NO_COLOUR.search(name.lower())):
        return None
    match shape:
        case (height, width, 3) | (3, height, width) if is_bytes or min(height, width) >= 8:
            return height, width
        case (height, width) if is_bytes and min(height, width) >= 32:
            return height, width
    return None


def brightest(frames: Iterable[NDArray[Any]]) -> int:
    """The value of white in an episode's frames of floats: 1, or else 255."""
    return 255 if any(frame.max() > 1.5 for frame in frames) else 1


def rgb(frame: NDArray[Any], white: int, name: str) -> NDArray[np.uint8]:
    """[H, W, 3], from an array that has `array_sides`."""
    if frame.dtype != np.uint8:
        levels = frame.astype(np.float32) * (255 / white)
        if not -13 <= levels.min() <= levels.max() <= 268:  # Resizing overshoots a little.
            raise HoneError(
                f"{name} has values from {frame.min():.3g} to {frame.max():.3g}, and colours go "
                "from 0 to 1 or to 255. Save it so, or choose other cameras with read.cameras"
            )
        frame = levels.clip(0, 255).round().astype(np.uint8)
    if frame.ndim == 2:
        return frame[..., None].repeat(3, -1)
    return frame if frame.shape[-1] == 3 else frame.transpose(1, 2, 0)


def decoded(data: bytes, flags: int) -> NDArray[Any] | None:
    """By OpenCV's `flags`, and not turned by any EXIF tag. None if it is damaged."""
    import cv2

    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        return None
