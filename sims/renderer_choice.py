"""`sim.renderer` in a worker: whether the rasteriser draws a scene, or MuJoCo's own renderer."""

from typing import Literal

import mujoco

from sims.mujoco import gl
from sims.raster.support import missing_package, unsupported
from vla.errors import HoneError

_FAST = (
    "Frames come from Hone's fast renderer, which draws no shadows or reflections. "
    "For the simulator's own, set sim.renderer=own."
)
_OWN = "Frames come from the simulator's own renderer, which is slow without a GPU: {}."


class RendererChoice:
    def __init__(self, setting: Literal["auto", "fast", "own"]) -> None:
        self._setting = setting
        self._reason: str | None = None
        self._was_fast = False

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know of the choices so far, in one line at most."""
        if self._reason:
            return (_OWN.format(self._reason),) * gl.runs_on_cpu()
        return (_FAST,) * (self._was_fast and self._setting == "auto")

    @property
    def is_all_fast(self) -> bool:
        return self._was_fast and not self._reason

    def may_be_fast(self) -> bool:
        """Whatever the model. A GPU makes no difference, so a policy sees the same anywhere."""
        if self._setting == "own":
            self._reason = "sim.renderer is own, as it is by default for a published checkpoint"
            return False
        if package := missing_package():
            self.decline(f"the workers' Python lacks {package}, which the fast renderer needs")
        return not package

    def is_fast(self, model: mujoco.MjModel, *cameras: int) -> bool:
        """-1 is the free camera."""
        if not self.may_be_fast():
            return False
        if found := unsupported(model, cameras):
            self.decline(f"the model has {found}, which the fast renderer cannot draw")
        self._was_fast |= not found
        return not found

    def decline(self, reason: str) -> None:
        """Note why the simulator's own renderer has to draw, or raise if that is not allowed."""
        if self._setting == "fast":
            raise HoneError(f"sim.renderer is fast, but {reason}. Set it to auto or own.")
        self._reason = self._reason or reason
