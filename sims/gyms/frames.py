"""Frames of a Gymnasium environment that is built on MuJoCo, by the fast rasteriser."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sims.raster.camera import RasterCamera, view_of
from sims.raster.scene import Scene


class FastFrames:
    def __init__(self, core: Any) -> None:
        """`core` is the unwrapped environment, with a `model` and its `data`."""
        self._core, self._scene = core, Scene(core.model)
        self._cameras: dict[tuple[int | str, int, int], tuple[RasterCamera, Any]] = {}

    def draw(self, camera: int | str, height: int, width: int) -> NDArray[np.uint8]:
        if (key := (camera, height, width)) not in self._cameras:
            view = view_of(self._scene.model, camera)
            self._cameras[key] = RasterCamera(self._scene, height, width), view
        raster, view = self._cameras[key]
        return raster.render(self._core.data, view)
