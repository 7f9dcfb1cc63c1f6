"""PNG and JPEG within a dataset. Check `sides` first, since a few bytes can ask for gigabytes."""

import struct
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray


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


def decoded(data: bytes, flags: int) -> NDArray[Any] | None:
    """By OpenCV's `flags`, and not turned by any EXIF tag. None if it is damaged."""
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        return None
