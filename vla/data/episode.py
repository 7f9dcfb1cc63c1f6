"""The Episode contract: what loops, critics, buffers, importers and exporters exchange."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from vla.data.start import Start
from vla.errors import HoneError
from vla.spec import Spec

Ending = Literal["terminated", "truncated", "unknown"]


class Source(IntEnum):
    """Who chose an action."""

    POLICY = 0
    EXPERT = 1
    """A script."""
    OPERATOR = 2
    """A person, or whoever stands in for one in a takeover."""
    UNKNOWN = 3


@dataclass(frozen=True)
class Episode:
    """T executed actions. Step t is the moment before action t, and step T is the end."""

    instruction: str
    actions: NDArray[np.float32]
    """[T, A]."""
    states: NDArray[np.float32]
    """[T + 1, S], or [T, S] if the last observation is unknown."""
    frames: dict[str, NDArray[np.uint8]]
    """Camera name -> RGB [F, H, W, 3]. Empty if none were kept."""
    frame_steps: NDArray[np.int64]
    """[F]: the step of each frame, rising."""
    sources: NDArray[np.uint8]
    """[T]: a `Source` for each action."""
    rewards: NDArray[np.float32] | None = None
    """[T]."""
    ending: Ending = "unknown"
    success: bool | None = None
    """The simulator's or the operator's verdict, never a learned reward's."""
    start: Start | None = None
    policy_version: int | None = None
    extras: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Further named columns, with a row for each action or for each frame."""

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def task(self) -> str:
        """Its name or, if that is unknown, its instruction."""
        return self.start.task if self.start else self.instruction

    def check(self, spec: Spec) -> None:
        """Raise unless the arrays are finite, and agree with each other and with `spec`."""
        steps, frames = len(self), len(self.frame_steps)
        known = steps + (len(self.states) > steps)
        shapes: dict[str, tuple[NDArray[Any] | None, tuple[int, ...]]] = {
            "actions": (self.actions, (steps, spec.action_size)),
            "states": (self.states, (known, spec.state_size)),
            "sources": (self.sources, (steps,)),
            "rewards": (self.rewards, (steps,)),
        }
        for camera in spec.cameras if frames else ():
            if camera.name not in self.frames:
                raise HoneError(f"it lacks the camera {camera.name!r}")
            shapes[camera.name] = self.frames[camera.name], (frames, camera.height, camera.width, 3)
        for name, (array, shape) in shapes.items():
            if array is not None and array.shape != shape:
                raise HoneError(f"{name} has the shape {array.shape}, and should have {shape}")
            if array is not None and array.dtype.kind == "f" and not np.isfinite(array).all():
                raise HoneError(f"{name} holds NaN or infinity")
        if (np.diff(self.frame_steps, prepend=-1, append=known) <= 0).any():
            raise HoneError(f"its frames' steps must rise, from 0 to at most {known - 1}")
