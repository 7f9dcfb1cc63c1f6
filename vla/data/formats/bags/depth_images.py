"""ROS 2's depth images. By REP 118, whole numbers are millimetres and floats are metres."""

import struct
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vla.data import names
from vla.data.formats import images
from vla.data.formats.bags.messages import COMPRESSED, pixels_of
from vla.data.limits import MAX_SIDE
from vla.data.reading import DepthUnit
from vla.errors import HoneError

_TYPES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4", "64fc1": "f8"}
_OTHER = {"ir", "infra", "infrared", "confidence", "disparity", "amplitude", "intensity", "thermal"}
_OTHER |= {"label", "labels", "mask", "segmentation"}
"""What else has those encodings."""
_HEADER = struct.Struct("<iff")
"""Of compressed_depth_image_transport: a format, and the two constants of its inverse depth."""


def is_depth(topic: str, kind: str, message: Any) -> bool:
    """A grey camera of 16 bits is depth only if its topic says so."""
    encoding, words = _encoding(kind, message), set(names.words(topic))
    if kind == COMPRESSED and encoding not in _TYPES and images.is_depth(bytes(message.data[:32])):
        encoding = "mono16"
    return encoding in _TYPES and not words & _OTHER and (encoding != "mono16" or "depth" in words)


def depth_map(kind: str, message: Any) -> tuple[NDArray[Any], DepthUnit]:
    """[H, W] as it was sent, and its unit. `vla.data.depth.from_unit` makes metres of those."""
    encoding = _encoding(kind, message)
    if kind == COMPRESSED:
        frame = _decompressed(bytes(message.data), message.format.lower())
    elif encoding in _TYPES:
        dtype = np.dtype("<>"[bool(message.is_bigendian)] + _TYPES[encoding])
        frame = np.ascontiguousarray(pixels_of(message, dtype.itemsize)).view(dtype)[..., 0]
    else:
        raise HoneError(f"its encoding, {encoding[:40]!r}, is not one of depth")
    return frame, "m" if frame.dtype.kind == "f" else "mm"


def _encoding(kind: str, message: Any) -> str:
    return str(message.format if kind == COMPRESSED else message.encoding).lower().split(";")[0]


def _decompressed(data: bytes, form: str) -> NDArray[Any]:
    header = _HEADER.size * ("compresseddepth" in form and not images.is_depth(data))
    png, frame = data[header:], None
    if images.is_depth(png) and (sides := images.sides(png)) and max(sides) <= MAX_SIDE:
        frame = images.decoded(png, cv2.IMREAD_ANYDEPTH)
    if frame is None:
        raise HoneError("its depth is not a whole PNG of 16 bits, and no other compression is read")
    if not (header and form.startswith("32fc1")):
        return frame
    _, scale, offset = _HEADER.unpack_from(data)
    with np.errstate(all="ignore"):
        return np.where(frame > 0, scale / (frame.astype(np.float32) - offset), 0)
