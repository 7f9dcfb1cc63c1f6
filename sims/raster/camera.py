"""Frames of a MuJoCo simulation from one camera."""

import mujoco
import numpy as np
from numpy.typing import NDArray

from sims.raster import kernels
from sims.raster.assets import ASSETS
from sims.raster.scene import Scene
from vla.errors import HoneError, suggest


def view_of(model: mujoco.MjModel, camera: int | str) -> mujoco.MjvCamera:
    """A model's camera by name or by number. -1 is the default free camera."""
    names = [model.camera(i).name for i in range(model.ncam)]
    if camera not in (*names, *range(-1, len(names))):
        raise HoneError(f"The model has no camera {camera!r}. {suggest(str(camera), names)}")
    view = mujoco.MjvCamera()
    if camera == -1:
        mujoco.mjv_defaultFreeCamera(model, view)
    else:
        view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera(camera).id
    return view


class RasterCamera:
    """What is fixed to the world is drawn again only when it, the light or the camera changes."""

    def __init__(self, scene: Scene, height: int, width: int, samples: int = 2) -> None:
        """Each pixel is the mean of `samples` x `samples`."""
        self.scene, self._samples = scene, samples
        self._shape = (height * samples, width * samples)
        self._option, self._eyes = mujoco.MjvOption(), mujoco.MjvScene(scene.model, 0)
        self._left, self._right = self._eyes.camera
        self._drawn: object = None
        self._colour = np.zeros((*self._shape, 3), np.uint8)
        self._depth = np.zeros(self._shape, np.float32)

    def render(
        self, data: mujoco.MjData, view: mujoco.MjvCamera, option: mujoco.MjvOption | None = None
    ) -> NDArray[np.uint8]:
        """Upright RGB [H, W, 3], from the poses that `data` holds now."""
        scene = self.scene
        items, lights = scene.items(option or self._option), scene.lights()
        pose, lens = self._aim(data, view)
        poses = (
            np.concatenate([data.geom_xpos, data.site_xpos]),
            np.concatenate([data.geom_xmat, data.site_xmat]),
            data.light_xpos,
            data.light_xdir,
        )
        if not np.isfinite(poses[0].sum() + poses[1].sum() + pose.sum()):
            return kernels.resolve(np.zeros_like(self._colour), self._samples)
        rest = pose, lens, items, poses, lights, scene.sky, ASSETS.meshes, ASSETS.textures
        is_fixed = items["background"] > 0
        fixed = items["pose"][is_fixed]
        parts = pose, lens, lights, items[is_fixed], poses[0][fixed], poses[1][fixed], *poses[2:]
        if (drawn := b"".join(part.tobytes() for part in parts)) != self._drawn:
            self._colour[:], self._depth[:], self._drawn = 0, 0, drawn
            kernels.draw(self._colour, self._depth, self._samples, True, *rest)
        colour = self._colour.copy()
        kernels.draw(colour, self._depth.copy(), self._samples, False, *rest)
        return kernels.resolve(colour, self._samples)

    def _aim(
        self, data: mujoco.MjData, view: mujoco.MjvCamera
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The `view` and the `lens` of `kernels.draw`."""
        mujoco.mjv_updateCamera(self.scene.model, data, view, self._eyes)
        eye, (height, width) = self._left, self._shape
        if eye.orthographic:
            raise HoneError("The fast renderer has no orthographic cameras. Set sim.renderer=own.")
        (a, b, c), (d, e, f) = forward, _ = eye.forward.tolist(), eye.up.tolist()
        right = b * f - c * e, c * d - a * f, a * e - b * d
        pose = np.array([right, (-d, -e, -f), forward, (eye.pos + self._right.pos) / 2])
        near, top = eye.frustum_near, eye.frustum_top
        tall = top - eye.frustum_bottom
        wide = 2 * eye.frustum_width or tall * width / height
        left = (eye.frustum_center + self._right.frustum_center - wide) / 2
        centre = -left / wide * width - 0.5, top / tall * height - 0.5
        focal = near / wide * width, near / tall * height
        return pose, np.array([*focal, *centre, near, eye.frustum_far])
