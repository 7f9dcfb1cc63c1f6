"""Observations, and the labelled scenes and frames that pretrain a policy's vision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from vla.errors import HoneError
from vla.spec import Spec
from vla.transfer import send

ABSENT = 3.0
"""An object that is labelled as further away than this many metres is not in the scene."""


@dataclass(frozen=True)
class Observation:
    """A batch of B observations. It has no room for privileged state, so no policy can see any."""

    images: dict[str, Tensor]
    """Camera name -> RGB uint8 [B, H, W, 3], or depth in metres, float32 [B, H, W, 1]."""
    state: Tensor
    """float32 [B, S]: the Spec's state fields side by side, in their own units."""
    instructions: list[str]
    past: dict[str, Tensor] = field(default_factory=dict)
    """For a policy with a history: the `tensors` of the K steps before, [B, K, ...], oldest first.
    An episode's first observation stands in for those before it."""

    def __len__(self) -> int:
        return len(self.instructions)

    def __getitem__(self, rows: Tensor) -> "Observation":
        """The observations at the integer indices `rows`."""
        instructions = [self.instructions[row] for row in rows.tolist()]
        picked = {key: x[send(rows, x.device)] for key, x in self.tensors().items()}
        return Observation.of(picked, instructions)

    def tensors(self) -> dict[str, Tensor]:
        """All but the instructions: "state", "images/NAME", and the same after "past/"."""
        images = {f"images/{name}": image for name, image in self.images.items()}
        return {"state": self.state} | images | {f"past/{k}": x for k, x in self.past.items()}

    @staticmethod
    def of(tensors: Mapping[str, Tensor], instructions: list[str]) -> "Observation":
        """The inverse of `tensors`."""
        images, past = (
            {key.removeprefix(start): x for key, x in tensors.items() if key.startswith(start)}
            for start in ("images/", "past/")
        )
        return Observation(images, tensors["state"], instructions, past)

    @staticmethod
    def of_window(window: Mapping[str, Tensor], instructions: list[str]) -> "Observation":
        """From the `tensors` of consecutive steps, [B, K + 1, ...], of which the last is now."""
        past = {f"past/{key}": x[:, :-1] for key, x in window.items() if x.shape[1] > 1}
        return Observation.of({key: x[:, -1] for key, x in window.items()} | past, instructions)

    @staticmethod
    def join(parts: Sequence["Observation"]) -> "Observation":
        tensors = [part.tensors() for part in parts]
        return Observation.of(
            {key: torch.cat([own[key] for own in tensors]) for key in tensors[0]},
            [instruction for part in parts for instruction in part.instructions],
        )

    def to(self, target: torch.device) -> "Observation":
        moved = {key: send(x, target) for key, x in self.tensors().items()}
        return Observation.of(moved, self.instructions)

    def window(self, history: int) -> dict[str, Tensor]:
        """The `tensors` of the last `history` steps, [B, history, ...]."""
        now = {key: x[:, None] for key, x in replace(self, past={}).tensors().items()}
        if history == 1:
            return now
        if (known := self.past["state"].shape[1] + 1 if self.past else 1) < history:
            raise HoneError(
                f"This policy reads a history of {history} observations, and was given {known}."
            )
        return {key: torch.cat([self.past[key][:, 1 - history :], x], 1) for key, x in now.items()}

    def at_start(self, history: int) -> "Observation":
        """As the first of their episodes, for a policy with that history."""
        window = {k: x.expand(-1, history, *x.shape[2:]) for k, x in self.window(1).items()}
        return Observation.of_window(window, self.instructions)

    @staticmethod
    def blank(spec: Spec, instruction: str) -> "Observation":
        """One observation to try a policy on: grey frames, a depth of 1 m and a state of zeros."""
        images = {
            c.name: torch.from_numpy(np.full((1, *c.shape), 1 if c.depth else 128, c.dtype))
            for c in spec.cameras
        }
        state = torch.tensor([spec.robot.home_state if spec.robot else [0.0] * spec.state_size])
        return Observation(images, state.float(), [instruction]).at_start(spec.history)


@dataclass(frozen=True)
class LabelledFrames:
    """B observations, with the simulator's privileged state for each."""

    observation: Observation
    privileged: Tensor
    """[B, P]."""

    def __len__(self) -> int:
        return len(self.privileged)

    def __getitem__(self, rows: Tensor) -> "LabelledFrames":
        return LabelledFrames(self.observation[rows], self.privileged[rows])

    def to(self, target: torch.device) -> "LabelledFrames":
        return LabelledFrames(self.observation.to(target), self.privileged.to(target))


@dataclass(frozen=True)
class LabelledScenes:
    """B still scenes, with the positions of the K objects that each of Q instructions names."""

    images: dict[str, Tensor]
    state: Tensor
    offsets: Tensor
    """[B, Q, K, 3]: from the gripper to each object, in metres along the robot base's axes."""
    pixels: dict[str, Tensor]
    """Camera name -> [B, Q, K, 2]: (right, down), with -1 and 1 at the image's edges."""
    skills: Tensor | None = None
    """long [Q]: what kind of task each instruction is of, such as lifting or pushing, from 0."""
    headings: Tensor | None = None
    """[B, Q, K]: each object's angle from the gripper about the vertical, times its symmetry."""

    def select(self, scenes: Tensor, queries: Tensor, target: torch.device) -> "LabelledScenes":
        """Some of the scenes with some of their labels, by index, on the device `target`."""
        return LabelledScenes(
            {name: image[scenes].to(target) for name, image in self.images.items()},
            self.state[scenes].to(target),
            self.offsets[scenes][:, queries].to(target),
            {name: pixels[scenes][:, queries].to(target) for name, pixels in self.pixels.items()},
            None if self.skills is None else self.skills.to(target)[queries],
            None if self.headings is None else self.headings[scenes][:, queries].to(target),
        )
