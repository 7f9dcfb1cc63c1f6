"""The interface that the tabletop Env needs from a physics engine."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from sims.robots.arm import Arm
from sims.tasks.task import World
from sims.variation import Variation
from vla.memory import device_named

RUNAWAY = 1e3
"""A speed (m/s or rad/s) that nothing on a table reaches unless the solver has diverged."""


@dataclass(frozen=True)
class PhysicsReading:
    """The state of B scenes, for an arm of J joints."""

    world: World
    joints: Tensor
    """[B, J] rad."""
    anchors: Tensor
    """[B, J, 3]: a point on each joint's axis."""
    axes: Tensor
    """[B, J, 3]."""
    unstable: Tensor
    """bool [B]: the simulation has diverged since it was last placed."""


class Physics(Protocol):
    """B copies of a `sims.scene.Scene`.

    Arguments cover all B, and a bool `mask` picks those to act on.
    """

    device: torch.device
    arm: Arm
    """The scene's, in which nothing is left to derive."""
    joint_range: Tensor
    """[J, 2] rad."""
    max_width: float
    """The open gripper's width, in metres."""

    def vary(self, rows: Tensor, variation: Variation) -> None:
        """Give the scenes at the indices `rows` a row each of `variation`. A `place` follows."""

    def place(self, mask: Tensor, joints: Tensor, width: Tensor, poses: Tensor) -> None:
        """Start afresh and at rest, with the arm, the gripper [B] and the props [B, O, 7] so."""

    def advance(self, mask: Tensor, joints: Tensor, width: Tensor) -> None:
        """Run one control period, steering the arm to `joints` and the gripper to `width`."""

    def read(self) -> PhysicsReading: ...

    def render(self, mask: Tensor) -> dict[str, Tensor]:
        """Camera name -> RGB uint8 [n, H, W, 3]."""

    def project(self, points: Tensor) -> dict[str, Tensor]:
        """Camera name -> where `points` [B, N, 3] fall: [B, N, 2], as in `LabelledScenes`."""

    def view(self, mask: Tensor, size: int) -> Tensor:
        """RGB uint8 [n, size, size, 3], from the viewer's camera."""

    def close(self) -> None: ...


def choose_device(name: str) -> torch.device:
    """The device that `sim.device` asks for, with its index. auto takes a GPU if there is one."""
    device = device_named(name, "sim.device")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def put(target: Tensor, mask: Tensor, values: Tensor | int) -> None:
    """`target[mask] = values[mask]`, without the host having to count the rows."""
    target.copy_(torch.where(mask.view(-1, *[1] * (target.ndim - 1)), values, target))
