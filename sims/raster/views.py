"""MuJoCo's cameras, by name or by number."""

import mujoco

from vla.errors import HoneError, suggest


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
