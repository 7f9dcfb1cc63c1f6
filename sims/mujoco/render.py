"""Draws a batch of MuJoCo states, on several threads with an OpenGL context each."""

import copy
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from sims.mujoco import gl
from vla.spec import Camera

Floats = NDArray[np.float64]
Frames = NDArray[np.uint8]
Fields = Mapping[str, NDArray[Any]]


class Renderer:
    """MuJoCo's calls release the interpreter lock, so the threads do draw at the same time."""

    def __init__(
        self, model: mujoco.MjModel, cameras: Sequence[Camera], threads: int, *, fine: bool = False
    ) -> None:
        """`fine` pictures have shadows and smooth edges, and cost far more."""
        model = copy.copy(model)
        size = max((max(camera.height, camera.width) for camera in cameras), default=1)
        model.vis.global_.offwidth = model.vis.global_.offheight = size
        quality = model.vis.quality
        # A software rasteriser's time goes on vertices, and small frames cannot show many.
        quality.numslices, quality.numstacks, quality.numquads = (20, 4, 1) if fine else (12, 2, 1)
        quality.offsamples, quality.shadowsize = (4, 1024) if fine else (0, 0)
        self._cameras = tuple(cameras)
        self._workers: list[tuple[ThreadPoolExecutor, _Painter]] = []
        for _ in range(threads if cameras else 0):
            thread = ThreadPoolExecutor(1, "render")
            self._workers.append((thread, thread.submit(_Painter, model, cameras, size).result()))

    def render(
        self, qpos: Floats, mocap_pos: Floats, mocap_quat: Floats, fields: Fields
    ) -> dict[str, Frames]:
        """Camera name -> RGB [n, H, W, 3], for n states with their own `fields` of the model."""
        state = {"qpos": qpos, "mocap_pos": mocap_pos, "mocap_quat": mocap_quat}
        frames = [np.empty((len(qpos), c.height, c.width, 3), np.uint8) for c in self._cameras]
        count = len(self._workers)
        jobs = [
            thread.submit(painter.paint, range(i, len(qpos), count), state, fields, frames)
            for i, (thread, painter) in enumerate(self._workers)
        ]
        for job in jobs:
            job.result()
        # OpenGL's rows run from the bottom up.
        return {c.name: f[:, ::-1].copy() for c, f in zip(self._cameras, frames, strict=True)}

    def close(self) -> None:
        while self._workers:
            thread, painter = self._workers.pop()
            thread.submit(painter.close).result()
            thread.shutdown()


class _Painter:
    """One thread's context and scratch data."""

    def __init__(self, model: mujoco.MjModel, cameras: Sequence[Camera], size: int) -> None:
        self._gl = gl.open_context(size)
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

    def paint(self, rows: range, state: Fields, fields: Fields, out: list[Frames]) -> None:
        model, data, scene = self._model, self._data, self._scene
        slots = [(getattr(data, name), values) for name, values in state.items()]
        slots += [(getattr(model, name), values) for name, values in fields.items()]
        for row in rows:
            for slot, values in slots:
                slot[:] = values[row]
            mujoco.mj_kinematics(model, data)
            mujoco.mj_camlight(model, data)
            for (view, rect), frames in zip(self._views, out, strict=True):
                mujoco.mjv_updateScene(
                    model, data, self._options, None, view, mujoco.mjtCatBit.mjCAT_ALL, scene
                )
                mujoco.mjr_render(rect, scene, self._context)
                mujoco.mjr_readPixels(frames[row], None, rect, self._context)

    def close(self) -> None:
        self._context.free()
        self._gl.free()
