"""The frames that the checks saw, as one contact sheet for a person to inspect."""

from collections.abc import Mapping

import cv2
import numpy as np
from torch import Tensor

_TILE, _STRIP = 192, 20


def sheet(images: Mapping[str, Mapping[str, Tensor]]) -> bytes:
    """A PNG of `Suite.pictures()`: a row for each camera, and a column for each caption."""
    columns = [
        np.vstack([_tile(frame, f"{camera}: {caption}") for camera, frame in own.items()])
        for caption, own in images.items()
    ]
    return cv2.imencode(".png", cv2.cvtColor(np.hstack(columns), cv2.COLOR_RGB2BGR))[1].tobytes()


def _tile(frame: Tensor, caption: str) -> np.ndarray:
    scale = _TILE / max(frame.shape[:2])
    image = cv2.resize(frame.numpy(), None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
    tile = np.full((_STRIP + _TILE, _TILE + 4, 3), 255, np.uint8)
    tile[_STRIP : _STRIP + image.shape[0], : image.shape[1]] = image
    cv2.putText(tile, caption, (2, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (0, 0, 0), 1, cv2.LINE_AA)
    return tile
