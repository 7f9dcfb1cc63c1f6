"""Observations, and the labelled scenes and frames that pretrain a policy's vision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from vla.errors import HoneError
from vla.spec import Spec

ABSENT = 3.0
"""An object that is labelled as further away than this many metres is not in the scene."""


@dataclass(frozen=True)
class Observation:
    """A batch of B observations. It has no room for privileged state, so no policy can see any."""

    images: dict[str, Tensor]
    """Camera name -> RGB uint8 [B, H, W, 3]."""
    state: Tensor
    """float32 [B, S]: the Spec's state fields side by side, in their own units."""
    instructions: list[str]

    def __len__(self) -> int:
        return len(self.instructions)

    def __getitem__(self, rows: Tensor) -> "Observation":
        """The observations at the integer indices `rows`."""
        return Observation(
            {name: image[rows] for name, image in self.images.items()},
            self.state[rows],
            [self.instructions[row] for row in rows.tolist()],
        )

    @staticmethod
    def join(parts: Sequence["Observation"]) -> "Observation":
        return Observation(
            {name: torch.cat([part.images[name] for part in parts]) for name in parts[0].images},
            torch.cat([part.state for part in parts]),
            [instruction for part in parts for instruction in part.instructions],
        )

    def to(self, target: torch.device) -> "Observation":
        images = {name: image.to(target) for name, image in self.images.items()}
        return Observation(images, self.state.to(target), self.instructions)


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


def from_arrays(
    spec: Spec, images: Mapping[str, ArrayLike], state: ArrayLike, instruction: str
) -> Observation:
    """A batch of one from a user's arrays, each checked against `spec`."""
    frames = {}
    for camera in spec.cameras:
        if camera.name not in images:
            raise HoneError(f"images lacks the camera {camera.name!r}; it has {list(images)}.")
        image, shape = _array(images[camera.name]), (camera.height, camera.width, 3)
        if image.shape != shape or image.dtype != np.uint8:
            raise HoneError(
                f"The camera {camera.name!r} must be RGB uint8 of shape {shape}, "
                f"not {image.dtype} of shape {image.shape}."
            )
        frames[camera.name] = torch.from_numpy(image.copy())[None]
    vector = _array(state)
    numbers = vector.shape == (spec.state_size,) and vector.dtype.kind in "biuf"
    if not numbers or not (np.abs(vector) <= np.finfo(np.float32).max).all():
        raise HoneError(
            f"state must be {spec.state_size} finite numbers ({', '.join(map(str, spec.state))}), "
            f"not {np.array2string(vector, threshold=32)}."
        )
    if not isinstance(instruction, str) or not instruction.strip():
        raise HoneError(f"instruction must be some text, not {instruction!r}.")
    return Observation(frames, torch.from_numpy(vector.astype(np.float32))[None], [instruction])


def _array(value: ArrayLike) -> NDArray[Any]:
    try:
        return np.asarray(value)
    except ValueError:  # Lists of uneven lengths.
        return np.asarray(value, object)
