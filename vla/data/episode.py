"""The Episode contract: what loops, reward models, buffers, importers and exporters exchange."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import pairwise
from typing import Any, Literal, SupportsInt

import numpy as np
from numpy.typing import NDArray

from vla.data.start import Start
from vla.errors import HoneError
from vla.spec import Spec

Ending = Literal["terminated", "truncated", "unknown"]
Changes = tuple[tuple[int, str], ...]


class Source(IntEnum):
    """Who chose an action."""

    POLICY = 0
    EXPERT = 1
    """A scripted expert."""
    OPERATOR = 2
    """A person, or a scripted operator, during an intervention."""
    UNKNOWN = 3


@dataclass(frozen=True)
class Episode:
    """T executed actions. Step t is the moment before action t, and step T is the end."""

    instruction: str
    """The instruction at step 0. `instructions_at` gives any step's."""
    actions: NDArray[np.float32]
    """[T, A]."""
    states: NDArray[np.float32]
    """[T + 1, S], or [T, S] if the last observation is unknown."""
    frames: dict[str, NDArray[Any]]
    """Camera name -> RGB uint8 [F, H, W, 3], or depth in metres, float32 [F, H, W, 1]. Empty if
    none were kept."""
    frame_steps: NDArray[np.int64]
    """[F]: the step of each frame, rising."""
    sources: NDArray[np.uint8]
    """[T]: a `Source` for each action."""
    rewards: NDArray[np.float32] | None = None
    """[T]."""
    ending: Ending = "unknown"
    success: bool | None = None
    """The simulator's or the operator's success label, never a learned reward's."""
    start: Start | None = None
    policy_version: int | None = None
    extras: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Further named columns, with a row for each action or for each frame."""
    instruction_changes: Changes = ()
    """Each later step at which the instruction changes, rising, with the new one."""
    subtasks: Changes = ()
    """Each step at which a sub-task of the instruction begins, rising, with its words."""

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def task(self) -> str:
        """Its name or, if that is unknown, its instruction."""
        return self.start.task if self.start else self.full_instruction

    @property
    def instructions(self) -> list[str]:
        """Its instructions, in order."""
        later = (text for step, text in self.instruction_changes if step < len(self))
        return [self.instruction, *later]

    @property
    def full_instruction(self) -> str:
        """All of them as one sentence, for scoring the episode as a whole."""
        return ", then ".join(filter(None, self.instructions))

    def instructions_at(self, steps: Iterable[SupportsInt]) -> list[str]:
        """The instruction that holds at each of `steps`."""
        return _texts_at(self.instruction, self.instruction_changes, steps)

    def subtasks_at(self, steps: Iterable[SupportsInt]) -> list[str]:
        """The sub-task at each of `steps`. It is empty where there is none."""
        return _texts_at("", self.subtasks, steps)

    def by_subtask(self) -> "Episode":
        """With each step's sub-task as its instruction, where it has one."""
        if not self.subtasks:
            return self
        steps = range(max(len(self), 1))
        pairs = zip(self.subtasks_at(steps), self.instructions_at(steps), strict=True)
        texts = [subtask or whole for subtask, whole in pairs]
        return replace(self, instruction=texts[0], instruction_changes=changes_of(texts))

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
            shapes[camera.name] = self.frames[camera.name], (frames, *camera.shape)
        for name, (array, shape) in shapes.items():
            if array is not None and array.shape != shape:
                raise HoneError(f"{name} has the shape {array.shape}, and should have {shape}")
            if array is not None and array.dtype.kind == "f" and not np.isfinite(array).all():
                raise HoneError(f"{name} holds NaN or infinity")
        if (np.diff(self.frame_steps, prepend=-1, append=known) <= 0).any():
            raise HoneError(f"its frames' steps must rise, from 0 to at most {known - 1}")
        if any(a >= b for a, b in pairwise([0, *(step for step, _ in self.instruction_changes)])):
            raise HoneError("the steps at which its instruction changes must rise, from 1")
        if any(a >= b for a, b in pairwise([-1, *(step for step, _ in self.subtasks)])):
            raise HoneError("the steps at which its sub-tasks begin must rise, from 0")


def changes_of(instructions: Iterable[str]) -> Changes:
    """The `instruction_changes` of an episode that has these instructions, one for each step."""
    pairs = enumerate(pairwise(instructions), 1)
    return tuple((step, text) for step, (before, text) in pairs if text != before)


def subtasks_of(texts: Iterable[str]) -> Changes:
    """The `subtasks` of an episode that has these, one for each step."""
    return tuple((step - 1, text) for step, text in changes_of(["", *texts]))


def _texts_at(first: str, changes: Changes, steps: Iterable[SupportsInt]) -> list[str]:
    starts, texts = [step for step, _ in changes], [first, *(text for _, text in changes)]
    return [texts[bisect_right(starts, int(step))] for step in steps]
