"""Frames of a MuJoCo simulation from its cameras."""

import math
import threading
from typing import Literal

import mujoco
import numpy as np
from numpy.typing import NDArray

from sims.raster.assets import ASSETS
from sims.raster.kernels import frame, gather, tables
from sims.raster.kernels.tables import Array, Buffers, Frustum
from sims.raster.scene import RasterScene, as_bytes, scene_of
from vla.errors import HoneError

_MOST_LIGHTS = 8
_TEXTURE, _STATIC, _TRANSPARENT = (
    int(getattr(mujoco.mjtVisFlag, f"mjVIS_{name}"))
    for name in ("TEXTURE", "STATIC", "TRANSPARENT")
)
_OPTION = mujoco.MjvOption()
Poses = tuple[Array, Array]
"""The positions and rotations of the geoms, or of the sites."""
_MOST_CAMERAS = 8
"""Each camera keeps its background, in 32 bytes a pixel."""


class _Scratch(threading.local):
    """The memory that one frame needs only while it is drawn. A thread's cameras share it."""

    def __init__(self) -> None:
        self._buffers, self._sizes = _buffers(0, 0, 0), (0, 0, 0)
        self._items = np.zeros((2, 0), tables.ITEM)

    def buffers(self, samples: int) -> Buffers:
        sizes = samples, *ASSETS.largest
        if any(map(int.__gt__, sizes, self._sizes)):
            self._sizes = tuple(map(max, sizes, self._sizes))  # type: ignore[assignment]
            self._buffers = _buffers(*self._sizes)
        return self._buffers

    def items(self, count: int) -> Array:
        if count > self._items.shape[1]:
            self._items = np.zeros((2, count), tables.ITEM)
        return self._items


def _buffers(samples: int, vertices: int, faces: int) -> Buffers:
    planes = (np.zeros(samples, kind) for kind in (np.uint32, np.float32, np.int64))
    lists = np.zeros((vertices, 5)), np.zeros(faces + 1, np.int64)
    return Buffers._make([*planes, *lists, np.zeros(1, tables.FRAGMENTS)])


_scratch = _Scratch()


class RasterCamera:
    """What is fixed to the world is drawn again only when it, the light or the camera changes."""

    def __init__(
        self,
        scene: RasterScene,
        height: int,
        width: int,
        samples: Literal[1, 2] = 2,
        aspect: float | None = None,
    ) -> None:
        """Each pixel is the mean of `samples` x `samples`. `aspect` is the width of the view over
        its height, if the pixels are not square."""
        if samples not in (1, 2) or min(height, width) < 1:
            raise ValueError(f"Cannot draw {height} x {width} pixels of {samples} samples a side.")
        self.scene, self._samples, self._shape = scene, samples, (height, width, 3)
        self._aspect = aspect or width / height
        self._eyes = mujoco.MjvScene(scene.model, 0)
        self._left, self._right = self._eyes.camera
        self._vis, self._count = scene.model.vis, scene.model.ngeom + scene.model.nsite + 1
        self._lights, self._headlight = np.zeros(_MOST_LIGHTS, tables.LIGHT), self._vis.headlight
        self._drawn: object = None
        self._colour = np.zeros(height * width * samples**2, np.uint32)
        self._depth = np.zeros(len(self._colour), np.float32)

    def render(
        self, data: mujoco.MjData, view: mujoco.MjvCamera, option: mujoco.MjvOption | None = None
    ) -> NDArray[np.uint8]:
        """Upright RGB [H, W, 3], from the poses that `data` holds now. Black if any is NaN."""
        scene, image, size = self.scene, np.zeros(self._shape, np.uint8), len(self._colour)
        pose, lens = self._aim(data, view)
        poses = (data.geom_xpos, data.geom_xmat), (data.site_xpos, data.site_xmat)
        if len(poses[0][0]) + len(poses[1][0]) + 1 != self._count:
            raise ValueError("This MjData is of another model.")
        if not math.isfinite(sum([np.vdot(x, x) for x in (*poses[0], *poses[1], pose)], sum(lens))):
            return image
        fixed, moving = self._items(poses, option or _OPTION, pose, lens)
        lights, lit = self._lights, self._headlight.active
        count = gather.gather_lights(
            lights, scene.lamps, lit, data.light_xpos, data.light_xdir, pose
        )
        lights, buffers = lights[:count], _scratch.buffers(size)
        assets = ASSETS.meshes, ASSETS.textures
        colour, depth = buffers.colour[:size], buffers.depth[:size]
        if (drawn := (lens, pose.tobytes(), lights.tobytes(), fixed.tobytes())) == self._drawn:
            colour[:], depth[:] = self._colour, self._depth
        else:
            colour.view(np.uint8).fill(0)
            depth.view(np.uint8).fill(0)
            frame.draw(buffers, lens, *assets, fixed, lights)
            if scene.sky:
                frame.draw_sky(buffers, lens, assets[1], scene.sky, pose)
            self._colour[:], self._depth[:], self._drawn = colour, depth, drawn
        frame.draw(buffers, lens, *assets, moving, lights)
        frame.resolve(colour, lens, image.reshape(-1))
        return image

    def _items(
        self, poses: tuple[Poses, Poses], option: mujoco.MjvOption, pose: Array, lens: Frustum
    ) -> tuple[Array, Array]:
        """The items of the static background, and the moving ones."""
        scene, items, on = self.scene, _scratch.items(self._count), option.flags.tolist()
        groups = as_bytes(option.geomgroup), as_bytes(option.sitegroup)
        fading = float(self._vis.map.alpha) if on[_TRANSPARENT] else 1.0
        flags = bool(on[_TEXTURE]), bool(on[_STATIC]), fading
        while True:
            fixed, moving = gather.gather_items(
                items, scene.tables, poses, groups, flags, pose, lens, ASSETS.meshes.levels
            )
            if not scene.read_wanted():
                return items[0, :fixed], items[1, :moving]

    def _aim(self, data: mujoco.MjData, view: mujoco.MjvCamera) -> tuple[Array, Frustum]:
        """The camera's axes and position [4, 3], and its lens."""
        mujoco.mjv_updateCamera(self.scene.model, data, view, self._eyes)
        eye, samples = self._left, self._samples
        height, width = self._shape[0] * samples, self._shape[1] * samples
        if eye.orthographic:
            raise HoneError("The fast renderer has no orthographic cameras. Set sim.renderer=own.")
        (a, b, c), (d, e, f) = forward, _ = eye.forward.tolist(), eye.up.tolist()
        right = b * f - c * e, c * d - a * f, a * e - b * d
        pose = np.array([right, (-d, -e, -f), forward, (eye.pos + self._right.pos) / 2])
        near, top = eye.frustum_near, eye.frustum_top
        tall = top - eye.frustum_bottom
        wide = 2 * eye.frustum_width or tall * self._aspect
        left = (eye.frustum_center + self._right.frustum_center - wide) / 2
        centre = -left / wide * width - 0.5, top / tall * height - 0.5
        focal = near / wide * width, near / tall * height
        return pose, Frustum(*focal, *centre, near, eye.frustum_far, width, height, samples)


class RasterCameras:
    """Any of one simulation's cameras, at any size."""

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
            if len(self._cameras) == _MOST_CAMERAS:
                del self._cameras[next(iter(self._cameras))]
            self._cameras[key] = RasterCamera(scene_of(model), *shape, aspect=aspect)
        return self._cameras[key].render(data, view, option)
