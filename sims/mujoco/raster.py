"""Frames of the tabletop by Hone's own rasteriser, for meshes and textures on a CPU."""

import copy
from collections.abc import Mapping, Sequence

import mujoco

from sims.mujoco.posing import posed
from sims.mujoco.solids import Array
from sims.raster.camera import RasterCamera
from sims.raster.scene import RasterScene
from sims.raster.views import view_of
from vla.spec import Camera


class RasterBackend:
    """A `RenderBackend`. Like the others, it takes one sample of each pixel."""

    def __init__(self, model: mujoco.MjModel, cameras: Sequence[Camera]) -> None:
        self._model, self._data = copy.copy(model), mujoco.MjData(model)
        scene = RasterScene(self._model)
        self._cameras = [
            (RasterCamera(scene, own.height, own.width, samples=1), view_of(model, own.name))
            for own in cameras
        ]

    def draw(
        self, rows: slice, state: Mapping[str, Array], fields: Mapping[str, Array], out: list[Array]
    ) -> None:
        model, data = self._model, self._data
        for row in posed(model, data, rows, state, fields):
            for (camera, view), frames in zip(self._cameras, out, strict=True):
                frames[row] = camera.render(data, view)

    def close(self) -> None:
        """It holds only memory."""
