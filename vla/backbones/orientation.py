"""What a locator and its head need besides, where the hand turns and things must be lined up."""

import math

import torch
from torch import Tensor

from vla.errors import HoneError
from vla.policy import Tensors
from vla.spec import Spec

_FINE, _WAVE = 0.004, 0.04
"""Metres: the scale on which a head sees small gaps, and the period by which it sees heights."""
_NEAR = 0.02
"""Metres to the side, beyond which those fade."""
_SLANT = 0.1
"""Radians of tilt that a head sees as 1."""


class OrientationDecoder:
    OUTPUTS = 8
    """Of the locator's last layer: a part of the offset in each of two frames, and a heading."""

    def __init__(self, spec: Spec) -> None:
        if "tool_quaternion" not in [field.name for field in spec.state]:
            raise HoneError("A policy that finds turns needs tool_quaternion in sim.state.")
        self._columns = spec.state_columns(["tool_quaternion"], "sim.state")

    def __call__(self, placed: Tensor, state: Tensor) -> Tensors:
        """A camera on the hand sees offsets in the tool's frame. Here they are turned exactly."""
        fixed, carried, heading = placed.split([3, 3, 2], -1)
        w, x, y, z = state[:, self._columns].unbind(-1)
        cross = torch.stack([0 * w, -z, y, z, 0 * w, -x, -y, x, 0 * w], -1).unflatten(-1, (3, 3))
        rotation = torch.eye(3).to(cross) + 2 * (w[:, None, None] * cross + cross @ cross)
        offsets = fixed + carried @ rotation.mT
        return {"offsets": offsets, "headings": 10 * heading, "tilt": rotation[:, :2, 2]}

    def loss(self, found: Tensors, offsets: Tensor, headings: Tensor) -> Tensor:
        """[B, N], given the truth. It adds weight on what is right under the hand."""
        wanted = torch.stack([headings.cos(), headings.sin()], -1)
        aside = offsets[..., :2].norm(dim=-1)
        missed = (found["offsets"] - offsets)[..., :2].norm(dim=-1)
        return ((found["headings"] - wanted).norm(dim=-1) / 10 + 5 * missed) / (0.02 + aside)


def width(things: int) -> int:
    return 7 * things + 2


def features(encoded: Tensors, gaps: Tensor) -> Tensor:
    """[B, width]. As with `gaps`, each turn is from the thing before, or from the gripper."""
    cos, sin = encoded["headings"].unbind(-1)
    angles = torch.atan2(sin, cos)
    angles = (angles.diff(prepend=0 * angles[:, :1]) + math.pi) % (2 * math.pi) - math.pi
    height = 2 * math.pi * gaps[..., 2] / _WAVE
    turns = torch.stack([angles / 2, (3 * angles).tanh()], -1)
    fine = torch.stack([angles.cos(), height.sin(), height.cos()], -1)
    fine = torch.cat([fine, 2 * (gaps[..., :2] / _FINE).tanh()], -1)
    # From afar the fine features mean nothing, and a few demonstrations would be learned by them.
    fine = fine * (-(gaps[..., :2].norm(dim=-1, keepdim=True) / _NEAR).square()).exp()
    return torch.cat([turns.flatten(1), fine.flatten(1), encoded["tilt"] / _SLANT], -1)
