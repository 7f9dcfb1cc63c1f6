"""Draws a batch of MuJoCo states, on several threads with a backend each."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, Protocol

import mujoco
import numpy as np
from numpy.typing import NDArray

from sims.mujoco import gl, rasteriser
from sims.mujoco.posing import posed
from sims.mujoco.solids import SLICES, is_plain
from sims.raster.support import missing_package, unsupported
from vla.spec import Camera

Floats = NDArray[np.float64]
Frames = NDArray[np.uint8]
Fields = Mapping[str, NDArray[Any]]
_LEAST_SHARE = 8
"""Fewer scenes than this are not worth waking a thread for."""


class RenderBackend(Protocol):
    """It is made and used on one thread, and draws in that thread's OpenGL context if in any."""

    def draw(self, rows: slice, state: Fields, fields: Fields, out: list[Frames]) -> None:
        """Fill `rows` of each camera's frames in `out`."""
        ...

    def close(self) -> None: ...


class ThreadedRenderer:
    """Drawing releases the interpreter lock, so the threads do draw at the same time."""

    def __init__(
        self, model: mujoco.MjModel, cameras: Sequence[Camera], threads: int, *, fine: bool = False
    ) -> None:
        """`fine` images have shadows and smooth edges, and cost far more."""
        model = copy.copy(model)
        size = max((max(camera.height, camera.width) for camera in cameras), default=1)
        model.vis.global_.offwidth = model.vis.global_.offheight = size
        quality = model.vis.quality
        # A software rasteriser's time goes on vertices, and small frames cannot show many.
        quality.numslices, quality.numstacks = (20, 4) if fine else (SLICES, 2)
        quality.numquads = 1
        quality.offsamples, quality.shadowsize = (4, 1024) if fine else (0, 0)
        self._cameras = tuple(cameras)
        self._workers: list[tuple[ThreadPoolExecutor, gl.Context | None, RenderBackend]] = []
        for number in range(threads if cameras else 0):
            thread = ThreadPoolExecutor(1, "render")
            opening = thread.submit(
                _open_backend, model, cameras, size, fine=fine, apart=number % 2 == 1
            )
            try:
                context, backend = opening.result()
            except BaseException:
                thread.shutdown()
                self.close()
                raise
            self._workers.append((thread, context, backend))

    def render(
        self, qpos: Floats, mocap_pos: Floats, mocap_quat: Floats, fields: Fields
    ) -> dict[str, Frames]:
        """Camera name -> RGB [n, H, W, 3], for n states with their own `fields` of the model."""
        state = {"qpos": qpos, "mocap_pos": mocap_pos, "mocap_quat": mocap_quat}
        frames = [np.empty((len(qpos), c.height, c.width, 3), np.uint8) for c in self._cameras]
        count = min(len(self._workers), max(len(qpos) // _LEAST_SHARE, 1))
        shares = pairwise(np.linspace(0, len(qpos), count + 1, dtype=int).tolist())
        jobs = [
            thread.submit(backend.draw, slice(*share), state, fields, frames)
            for share, (thread, _, backend) in zip(shares, self._workers, strict=False)
        ]
        for job in jobs:
            job.result()
        return {camera.name: own for camera, own in zip(self._cameras, frames, strict=True)}

    def close(self) -> None:
        while self._workers:
            thread, context, backend = self._workers.pop()
            thread.submit(backend.close).result()
            if context:
                thread.submit(context.free).result()
            thread.shutdown()


def _open_backend(
    model: mujoco.MjModel, cameras: Sequence[Camera], size: int, *, fine: bool, apart: bool
) -> tuple[gl.Context | None, RenderBackend]:
    """The fastest backend that can draw this scene, and a new context if it needs one.

    With `apart` that is on Mesa's second software rasteriser, if there is one.
    """
    is_layered = not fine and is_plain(model, cameras)
    if not (fine or is_layered) and (backend := _raster(model, cameras)):
        return None, backend
    context = gl.open_context(size)
    if apart:
        context = rasteriser.second(context)
    if is_layered:
        try:
            from sims.mujoco import layers  # Only now: PyOpenGL keeps the backend that it finds.

            if layers.is_offered():
                return context, layers.LayeredBackend(model, cameras)
        except Exception as error:  # A driver may refuse what it says it has, in many ways.
            words = f"The layered renderer failed ({error}), so MuJoCo's own is used."
            warnings.warn(words, stacklevel=1)
            context.free()  # With whatever was left set in it.
            context = gl.open_context(size)
    try:
        return context, MujocoBackend(model, cameras)
    except BaseException:
        context.free()
        raise


def _raster(model: mujoco.MjModel, cameras: Sequence[Camera]) -> RenderBackend | None:
    """Hone's own rasteriser, if OpenGL would run on the CPU and it can draw the model."""
    numbers = [model.cam(camera.name).id for camera in cameras]
    if not gl.runs_on_cpu() or unsupported(model, numbers) or missing_package():
        return None
    from sims.mujoco.raster import RasterBackend  # Only now: numba takes a while to import.

    return RasterBackend(model, cameras)


class MujocoBackend:
    """MuJoCo's own renderer, which draws anything: meshes, textures and shadows too."""

    def __init__(self, model: mujoco.MjModel, cameras: Sequence[Camera]) -> None:
        try:
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        except (mujoco.FatalError, AttributeError) as error:
            raise gl.no_gl(error) from error
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._model, self._data = copy.copy(model), mujoco.MjData(model)
        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom + 64)
        self._options = mujoco.MjvOption()
        self._views = []
        for camera in cameras:
            view = mujoco.MjvCamera()
            view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.cam(camera.name).id
            self._views.append((view, mujoco.MjrRect(0, 0, camera.width, camera.height)))

    def draw(self, rows: slice, state: Fields, fields: Fields, out: list[Frames]) -> None:
        model, data, scene = self._model, self._data, self._scene
        for row in posed(model, data, rows, state, fields):
            for (view, rect), frames in zip(self._views, out, strict=True):
                mujoco.mjv_updateScene(
                    model, data, self._options, None, view, mujoco.mjtCatBit.mjCAT_ALL, scene
                )
                mujoco.mjr_render(rect, scene, self._context)
                mujoco.mjr_readPixels(frames[row], None, rect, self._context)
        for frames in out:
            frames[rows] = frames[rows, ::-1]  # OpenGL's rows run from the bottom up.

    def close(self) -> None:
        self._context.free()
