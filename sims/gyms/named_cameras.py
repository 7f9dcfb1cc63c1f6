"""`mujoco.NAME`: a camera of the MuJoCo model on which a Gymnasium environment is built."""

import weakref
from typing import Any

import mujoco

from sims.gyms.frames import RendererState
from sims.gyms.renderers import OwnRenderer, RasterDrawer
from sims.mujoco import gl
from sims.raster.views import view_of
from vla.errors import HoneError

_shared: "weakref.WeakValueDictionary[tuple[int, int], Any]" = weakref.WeakValueDictionary()
"""MuJoCo's renderers, by model and size. Each takes 150 MB."""


class NamedCameras:
    def __init__(self, core: Any, frames: RendererState) -> None:
        """`core` is the unwrapped environment."""
        self._core, self._drawer = core, RasterDrawer(frames)
        self.renderers: dict[int, Any] = {}
        """The MuJoCo renderers that it uses, by size."""

    def draw(self, camera: str, size: int) -> Any:
        model, data = _simulation(self._core)
        view = view_of(model, camera)
        if (frame := self._drawer.draw(model, data, view, (size, size))) is not None:
            return frame
        own = self.renderers[size] = _shared.get((id(model), size)) or _open(model, size)
        own.update_scene(data, view)
        return own.render()


def _open(model: mujoco.MjModel, size: int) -> Any:
    buffer = model.vis.global_
    buffer.offwidth, buffer.offheight = max(buffer.offwidth, size), max(buffer.offheight, size)
    try:
        own = _shared[id(model), size] = OwnRenderer(model, size, size)
    except Exception as error:  # PyOpenGL fails in many ways when a library is missing.
        raise gl.no_gl(error) from error
    return own


def _simulation(core: Any) -> tuple[mujoco.MjModel, mujoco.MjData]:
    """As they are now: some environments compile another model at each reset."""
    for holder in ("", "physics", "sim"):  # The last two are dm_control's and robosuite's.
        owner = getattr(core, holder, None) if holder else core
        for prefix in ("", "_"):
            model, data = (_plain(getattr(owner, prefix + x, None), x) for x in ("model", "data"))
            if isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData):
                return model, data
    raise HoneError(
        f"sim.cameras: a key mujoco.NAME needs an environment with a MuJoCo `model` and its "
        f"`data`, and {type(core).__name__} has none. Use the key render."
    )


def _plain(value: Any, name: str) -> Any:
    if isinstance(value, mujoco.MjModel | mujoco.MjData):
        return value
    return getattr(value, "ptr", None) or getattr(value, f"_{name}", None)
