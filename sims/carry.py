"""Carrying a tool's unfinished motion over to the next step, as a robot's safety node does."""

import torch
from torch import Tensor

from sims import rotations
from sims.physics import PhysicsReading


class Carry:
    """Adds what is left of one step's motion to the next. A blocked tool has no wind-up, since no
    more is carried over than it has just moved."""

    def __init__(self, now: PhysicsReading) -> None:
        self._position, self._turn = now.world.tool_position, now.world.tool_quaternion
        self._asked = self._position.new_zeros(len(self._position), 6)
        self._begun = torch.zeros_like(self._asked[:, :1])

    def begin(self, rows: Tensor) -> None:
        self._begun[rows] = 0

    def __call__(self, now: PhysicsReading, motion: Tensor) -> Tensor:
        """The motions [B, 6] that are asked of the tool, once in each step."""
        position, turn = now.world.tool_position.clone(), now.world.tool_quaternion.clone()
        turned = rotations.to_rotvec(rotations.multiply(turn, rotations.inverse(self._turn)))
        moved = torch.stack([position - self._position, turned], 1)
        left = self._asked.view_as(moved) - moved
        length = left.norm(dim=-1, keepdim=True).clamp(min=1e-9)
        coming = left * (moved.norm(dim=-1, keepdim=True) / length).clamp(max=1)
        self._asked = motion + torch.where(self._begun > 0, coming.flatten(1), 0.0)
        self._position, self._turn, self._begun = position, turn, torch.ones_like(self._begun)
        return self._asked
