"""Frames of one simulation from any of its cameras, at any size."""

import mujoco
import numpy as np
from numpy.typing import NDArray

from sims.raster.camera import RasterCamera
from sims.raster.scene import scene_of

_MOST = 8
"""Each camera keeps its background, in 32 bytes a pixel."""


class RasterCameras:
    def __init__(self) -> None:
        self._model: mujoco.MjModel = None
        self._cameras: dict[tuple[int, int, int, float | None], RasterCamera] = {}

    def render(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        view: mujoco.MjvCamera,
        shape: tuple[int, int],
        option: mujoco.MjvOption | None = None,
        aspect: float | None = None,
    ) -> NDArray[np.uint8]:
        """The model may be another than before. `shape` is the height and the width."""
        if model is not self._model:
            self._model, self._cameras = model, {}
        if (key := (view.fixedcamid, *shape, aspect)) not in self._cameras:
            if len(self._cameras) == _MOST:
                del self._cameras[next(iter(self._cameras))]
            self._cameras[key] = RasterCamera(scene_of(model), *shape, aspect=aspect)
        return self._cameras[key].render(data, view, option)
