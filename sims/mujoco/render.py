"""Draws a batch of MuJoCo states, on several threads with a backend each."""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, Protocol

import mujoco
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sims.mjcf import VIEWER
from sims.mujoco import gl, rasteriser
from sims.mujoco.solids import SLICES, is_plain
from sims.raster.support import missing_package, unsupported, view_of
from sims.robots.shapes import Floats
from sims.scene import Scene
from vla.spec import Camera

Frames = NDArray[np.uint8]
Fields = Mapping[str, NDArray[Any]]
_LEAST_SHARE = 8
"""Fewer scenes than this are not worth waking a thread for."""


class RenderBackend(Protocol):
    """It is made and used on one thread, and draws in that thread's OpenGL context if in any."""

    def draw(self, rows: slice, state: Fields, fields: Fields, out: list[Frames]) -> None:
        """Fill `rows` of each camera's frames in `out`."""

    def close(self) -> None: ...


class ThreadedRenderer:
    """Drawing releases the interpreter lock, so the threads do draw at the same time."""

    def __init__(
        self,
        model: mujoco.MjModel,
        cameras: Sequence[Camera],
        threads: int,
        *,
        fine: bool = False,
        swaps: bool = False,
    ) -> None:
        """`fine` images have shadows and smooth edges, and cost far more. With `swaps`, each scene
        chooses its geoms' meshes, by the field `geom_dataid`."""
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
                _open_backend, model, cameras, size, fine=fine, swaps=swaps, apart=number % 2 == 1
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


class SceneRenderer:
    """A Scene's frames and videos, for whichever engine moves it.

    A `state` is the `qpos`, `mocap_pos` and `mocap_quat` of all B scenes, on any device.
    """

    def __init__(
        self, scene: Scene, num_envs: int, threads: int, cameras: Sequence[Camera] = ()
    ) -> None:
        """`cameras` are in place of the scene's."""
        self._scene, self._threads = scene, threads
        swaps = "geom_dataid" in scene.varied_fields
        self._renderer = ThreadedRenderer(
            scene.model, cameras or scene.cameras, threads, swaps=swaps
        )
        self._viewers: dict[int, ThreadedRenderer] = {}
        self._fields = {
            name: np.repeat(getattr(scene.model, name)[None], num_envs, 0)
            for name in scene.varied_fields
        }

    def vary(self, rows: Tensor, fields: Mapping[str, Tensor]) -> None:
        """`fields` are as `Scene.fields` gives them."""
        for name, values in self._fields.items():
            values[rows.cpu().numpy()] = fields[name].cpu().numpy()

    def render(self, mask: Tensor, state: Sequence[Tensor]) -> dict[str, Tensor]:
        return self._draw(self._renderer, mask, state)

    def view(self, mask: Tensor, state: Sequence[Tensor], size: int) -> Tensor:
        if size not in self._viewers:
            model, cameras = self._scene.model, [Camera(VIEWER, size, size)]
            self._viewers[size] = ThreadedRenderer(model, cameras, self._threads, fine=True)
        return self._draw(self._viewers[size], mask, state)[VIEWER]

    def close(self) -> None:
        for renderer in (self._renderer, *self._viewers.values()):
            renderer.close()

    def _draw(
        self, renderer: ThreadedRenderer, mask: Tensor, state: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        qpos, position, quaternion = (part[mask].cpu().numpy() for part in state)
        fields = {name: values[mask.cpu().numpy()] for name, values in self._fields.items()}
        frames = renderer.render(qpos, position, quaternion, fields)
        return {name: torch.from_numpy(frame).to(mask.device) for name, frame in frames.items()}


def _open_backend(
    model: mujoco.MjModel,
    cameras: Sequence[Camera],
    size: int,
    *,
    fine: bool,
    swaps: bool,
    apart: bool,
) -> tuple[gl.Context | None, RenderBackend]:
    """The fastest backend that can draw this scene, and a new context if it needs one.

    With `apart` that is on Mesa's second software rasteriser, if there is one.
    """
    is_layered = not fine and is_plain(model, cameras, meshes=swaps)
    if not (fine or is_layered or swaps) and gl.runs_on_cpu():
        numbers = [model.cam(camera.name).id for camera in cameras]
        if not (unsupported(model, numbers) or missing_package()):
            return None, RasterBackend(model, cameras)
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


class RasterBackend:
    """Hone's own rasteriser, for meshes and textures on a CPU. It takes one sample a pixel."""

    def __init__(self, model: mujoco.MjModel, cameras: Sequence[Camera]) -> None:
        from sims.raster.camera import RasterCamera  # Only now: numba takes a while to import.
        from sims.raster.scene import RasterScene

        self._model, self._data = copy.copy(model), mujoco.MjData(model)
        scene = RasterScene(self._model)
        self._cameras = [
            (RasterCamera(scene, own.height, own.width, samples=1), view_of(model, own.name))
            for own in cameras
        ]

    def draw(self, rows: slice, state: Fields, fields: Fields, out: list[Frames]) -> None:
        model, data = self._model, self._data
        for row in _posed(model, data, rows, state, fields):
            for (camera, view), frames in zip(self._cameras, out, strict=True):
                frames[row] = camera.render(data, view)

    def close(self) -> None:
        """It holds only memory."""


def _posed(
    model: mujoco.MjModel, data: mujoco.MjData, rows: slice, state: Fields, fields: Fields
) -> Iterator[int]:
    """Each of `rows`, while `data` has its `state` and `model` its `fields`."""
    slots = [(getattr(data, name), values) for name, values in state.items()]
    slots += [(getattr(model, name), values) for name, values in fields.items()]
    for row in range(rows.start, rows.stop):
        for slot, values in slots:
            slot[:] = values[row]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_camlight(model, data)
        yield row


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
        self._views = [
            (view_of(model, own.name), mujoco.MjrRect(0, 0, own.width, own.height))
            for own in cameras
        ]

    def draw(self, rows: slice, state: Fields, fields: Fields, out: list[Frames]) -> None:
        model, data, scene = self._model, self._data, self._scene
        for row in _posed(model, data, rows, state, fields):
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
