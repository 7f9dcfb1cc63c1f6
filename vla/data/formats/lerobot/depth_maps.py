"""LeRobot's depth cameras: images of 16 bits or of floats, or 12-bit video of quantised depth."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vla.data import depth
from vla.data.formats import images
from vla.data.formats.lerobot import names
from vla.data.limits import MAX_SIDE
from vla.data.store import png
from vla.errors import HoneError
from vla.spec import Camera

VIDEO_BITS = 12
_QUANTISER = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}
"""LeRobot's defaults, in metres."""


def info(feature: Mapping[str, Any]) -> dict[str, Any]:
    parts = (feature.get(key) for key in ("video_info", "info"))
    return {key: x for part in parts if isinstance(part, dict) for key, x in part.items()}


def is_marked(feature: Mapping[str, Any]) -> bool:
    marks = map(info(feature).get, ("is_depth_map", "video.is_depth_map"))
    return feature["dtype"] == "depth" or any(marks)


def decoded(data: bytes) -> NDArray[Any] | None:
    """[H, W] as it is stored. None unless it is a whole depth map, as a PNG or a TIFF."""
    sides = images.sides(data) if images.is_depth(data) else depth.tiff_sides(data)
    if not sides or max(sides) > MAX_SIDE:
        return None
    image = images.decoded(data, cv2.IMREAD_UNCHANGED)
    return image if image is not None and image.ndim == 2 and image.itemsize > 1 else None


def dequantised(
    frames: Iterable[NDArray[Any]], key: str, feature: Mapping[str, Any]
) -> Iterator[NDArray[np.float32]]:
    """In metres, from a video's codes. LeRobot gives no reading the code 0."""
    given = info(feature)
    settings = [given.get(f"video.{name}") for name in _QUANTISER]
    pairs = zip(settings, _QUANTISER.values(), strict=True)
    near, far, shift, log = (usual if x is None else x for x, usual in pairs)
    numbers = all(isinstance(x, int | float) and math.isfinite(x) for x in (near, far, shift))
    if not numbers or not near < far or (log and near + shift <= 0):
        raise HoneError(f"meta/info.json has no valid depth_min, depth_max and shift for {key}")
    count = 2**VIDEO_BITS
    table = (
        np.geomspace(near + shift, far + shift, count) - shift
        if log
        else np.linspace(near, far, count)
    )
    table[0] = 0
    return (depth.from_unit(table.take(codes, mode="clip"), "m") for codes in frames)


def last_file(key: str, episode: int) -> str:
    """Where an export keeps the frame after an episode's last action, which has no row."""
    return f"meta/hone/{key}/{episode:06}.png"


def image_column(frames: Iterable[NDArray[Any]]) -> pa.Array:
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    return pa.array([{"bytes": png(frame).tobytes(), "path": None} for frame in frames], kind)


def feature_of(camera: Camera) -> dict[str, Any]:
    """Images, since LeRobot's depth video rounds to 12 bits, and ends at 10 m."""
    marks = {"is_depth_map": True, "depth_unit": "mm"}
    return {"dtype": "image", "shape": camera.shape, "names": names.AXES, "info": marks}
