"""A compiled scene and its renderer, which all of a worker's envs in that scene share.

Compiling one takes seconds and most of a gigabyte, and LIBERO would do so at every reset.
"""

import functools
import gc
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from sims.mujoco import gl
from vla.errors import HoneError

Array = NDArray[Any]


class SharedScene:
    def __init__(self, xml: str) -> None:
        try:
            self.model = model = mujoco.MjModel.from_xml_string(xml)
        except ValueError as error:
            raise HoneError(f"LIBERO cannot load a scene: {error}\nCheck sim.assets.") from error
        self._varying = (model.body_pos, model.body_quat, model.site_rgba)
        self._compiled = [array.copy() for array in self._varying]
        self._data, self._scene = mujoco.MjData(model), mujoco.MjvScene(model, maxgeom=1000)
        self._options, self._camera = mujoco.MjvOption(), mujoco.MjvCamera()
        self._options.geomgroup[0] = False  # The collision shapes.
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED

    def model_state(self) -> list[Array]:
        """What LIBERO changes in the model: where the furniture is, and what is lit. A copy."""
        return [array.copy() for array in self._varying]

    def set_model_state(self, model_state: Sequence[Array] | None = None) -> None:
        """By default, as it was compiled."""
        for array, values in zip(self._varying, model_state or self._compiled, strict=True):
            array[:] = values

    @contextmanager
    def borrowed(self, model_state: Sequence[Array]) -> Iterator[None]:
        """Lend the model to an episode. What that changes goes back into its `model_state`."""
        self.set_model_state(model_state)
        yield
        for array, values in zip(self._varying, model_state, strict=True):
            values[:] = array

    def pose(self, model_state: Sequence[Array], qpos: Array) -> Any:
        """An MjData with everything in its place, until the next call."""
        self.set_model_state(model_state)
        self._data.qpos[:] = qpos
        for compute in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
            compute(self.model, self._data)
        return self._data

    def draw(self, camera: str, size: int, fast: Any = None) -> Array:
        """The latest pose, upright. It is drawn by `fast`, an env's RasterCameras, if given."""
        self._camera.fixedcamid = self.model.camera(camera).id
        if fast:
            return fast.render(self.model, self._data, self._camera, (size, size), self._options)
        context, window = self._context, mujoco.MjrRect(0, 0, size, size)
        if size > min(context.offWidth, context.offHeight):
            mujoco.mjr_resizeOffscreen(size, size, context)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self.model, self._data, self._options, None, self._camera, everything, self._scene
        )
        mujoco.mjr_render(window, self._scene, context)
        frame = np.empty((size, size, 3), np.uint8)
        mujoco.mjr_readPixels(frame, None, window, context)
        return frame[::-1]

    @functools.cached_property
    def _context(self) -> Any:
        open_gl()
        return mujoco.MjrContext(self.model, mujoco.mjtFontScale.mjFONTSCALE_150)


class SceneCache:
    """A scene lasts while an env is in it, or while it is among the `spare` that were last left."""

    def __init__(self, spare: int) -> None:
        self._spare = spare
        self._alive: weakref.WeakValueDictionary[str, SharedScene] = weakref.WeakValueDictionary()
        self._left: list[SharedScene] = []

    def enter(self, xml: str) -> SharedScene:
        if (scene := self._alive.get(xml)) is None:
            gc.collect()  # robosuite's objects hold each other, and so the old models.
            scene = self._alive[xml] = SharedScene(xml)
        return scene

    def leave(self, scene: SharedScene) -> None:
        self._left = [scene, *(other for other in self._left if other is not scene)][: self._spare]


@functools.cache
def open_gl() -> object:
    """The worker's one OpenGL context. robosuite's would take a CUDA number for one of EGL's."""
    return gl.open_context(640)
