"""Extra outputs of a keypoint detector, and features for a head, where objects must be aligned."""

import math

import torch
from torch import Tensor

from vla.errors import HoneError
from vla.policy import Tensors
from vla.spec import Spec
from vla.transfer import columns_of

_FINE, _PERIOD = 0.004, 0.04
"""Metres: the scale of the fine horizontal features, and the period of the height features."""
_NEAR = 0.02
"""The horizontal distance in metres beyond which those features fade."""
_TILT = 0.1
"""The scale of the tilt feature, in radians."""


class OrientationDecoder:
    OUTPUTS = 8
    """The detector's outputs: an offset in the base frame, one in the tool frame, and a heading."""

    def __init__(self, spec: Spec) -> None:
        if "tool_quaternion" not in [field.name for field in spec.state]:
            raise HoneError("A policy with turns=true needs tool_quaternion in sim.state.")
        self._columns = spec.state_columns(["tool_quaternion"], "sim.state")

    def __call__(self, outputs: Tensor, state: Tensor) -> Tensors:
        """A wrist camera sees offsets in the tool frame. This rotates them into the base frame."""
        in_base, in_tool, heading = outputs.split([3, 3, 2], -1)
        w, x, y, z = columns_of(state, self._columns).unbind(-1)
        cross = torch.stack([0 * w, -z, y, z, 0 * w, -x, -y, x, 0 * w], -1).unflatten(-1, (3, 3))
        rotation = torch.eye(3).to(cross) + 2 * (w[:, None, None] * cross + cross @ cross)
        offsets = in_base + in_tool @ rotation.mT
        return {"offsets": offsets, "headings": 10 * heading, "tilt": rotation[:, :2, 2]}

    def loss(self, found: Tensors, offsets: Tensor, headings: Tensor) -> Tensor:
        """[B, N], given the truth. It adds weight on what is right under the hand."""
        wanted = torch.stack([headings.cos(), headings.sin()], -1)
        distance = offsets[..., :2].norm(dim=-1)
        error = (found["offsets"] - offsets)[..., :2].norm(dim=-1)
        return ((found["headings"] - wanted).norm(dim=-1) / 10 + 5 * error) / (0.02 + distance)


def width(objects: int) -> int:
    return 7 * objects + 2


def features(encoded: Tensors, deltas: Tensor) -> Tensor:
    """[B, width]. As with `deltas`, each yaw is relative to the previous object, or the gripper."""
    cos, sin = encoded["headings"].unbind(-1)
    angles = torch.atan2(sin, cos)
    angles = (angles.diff(prepend=0 * angles[:, :1]) + math.pi) % (2 * math.pi) - math.pi
    height = 2 * math.pi * deltas[..., 2] / _PERIOD
    turns = torch.stack([angles / 2, (3 * angles).tanh()], -1)
    fine = torch.stack([angles.cos(), height.sin(), height.cos()], -1)
    fine = torch.cat([fine, 2 * (deltas[..., :2] / _FINE).tanh()], -1)
    # From afar the fine features mean nothing, and the head would overfit to them.
    fine = fine * (-(deltas[..., :2].norm(dim=-1, keepdim=True) / _NEAR).square()).exp()
    return torch.cat([turns.flatten(1), fine.flatten(1), encoded["tilt"] / _TILT], -1)
