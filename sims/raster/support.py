"""Whether the rasteriser can draw something, and MuJoCo's cameras by name. This needs no numba."""

import functools
import importlib
from collections.abc import Iterable

import mujoco
import numpy as np

from vla.errors import HoneError, suggest

_Flag = mujoco.mjtVisFlag
_DEFAULT = mujoco.MjvOption()
_FOLLOWED = (_Flag.mjVIS_TEXTURE, _Flag.mjVIS_STATIC, _Flag.mjVIS_TRANSPARENT)
_DECORATIONS = ~np.isin(np.arange(len(_DEFAULT.flags)), list(map(int, _FOLLOWED)))
_DECORATIONS &= _DEFAULT.flags == 0


@functools.cache
def missing_package() -> str | None:
    """One that the rasteriser needs and that this interpreter cannot import, by pip's name."""
    for module in ("numba", "fast_simplification"):
        try:
            importlib.import_module(module)
        except ImportError:
            return module.replace("_", "-")
    return None


def unsupported(model: mujoco.MjModel, cameras: Iterable[int] = ()) -> str | None:
    """What the model has that would be missing from the frames of these cameras, if anything.

    -1 is the free camera.
    """
    spatial = model.wrap_type[model.tendon_adr] != int(mujoco.mjtWrap.mjWRAP_JOINT)
    drawn = spatial & (model.tendon_rgba[:, 3] > 0) & (model.tendon_group < 3)
    rays = model.sensor_type == int(mujoco.mjtSensor.mjSENS_RANGEFINDER)
    found = {
        "skins": model.nskin,
        "flexes": model.nflex,
        "visible tendons": drawn.any(),
        "rangefinders' rays": rays.any() and model.vis.rgba.rangefinder[3] > 0,
        "an orthographic camera": any(is_orthographic(model, camera) for camera in cameras),
    }
    return next((name for name, present in found.items() if present), None)


def is_orthographic(model: mujoco.MjModel, camera: int) -> bool:
    if camera < 0:
        return bool(model.vis.global_.orthographic)
    is_new = hasattr(model, "cam_projection")
    return bool((model.cam_projection if is_new else model.cam_orthographic)[camera])


def is_decorated(option: mujoco.MjvOption) -> bool:
    """Whether it asks for joints, contacts, frames, labels or the like."""
    return bool(option.label or option.frame or option.flags[_DECORATIONS].any())


def view_of(model: mujoco.MjModel, camera: int | str) -> mujoco.MjvCamera:
    """-1 is the default free camera."""
    view, number = mujoco.MjvCamera(), camera
    if camera == -1:
        mujoco.mjv_defaultFreeCamera(model, view)
        return view
    if isinstance(number, str):
        number = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, camera)
    if not 0 <= number < model.ncam:
        names = [model.camera(i).name for i in range(model.ncam)]
        raise HoneError(f"The model has no camera {camera!r}. {suggest(str(camera), names)}")
    view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, number
    return view


def number_of(view: mujoco.MjvCamera) -> int:
    """The number of the model's camera, or -1 for a free or a tracking one."""
    return int(view.fixedcamid) if view.type == int(mujoco.mjtCamera.mjCAMERA_FIXED) else -1
