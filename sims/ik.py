"""Batched differential inverse kinematics for an arm of J hinge joints."""

import torch
from torch import Tensor


def jacobian(point: Tensor, anchors: Tensor, axes: Tensor) -> Tensor:
    """[B, 6, J]: linear then angular velocity of `point` [B, 3] for a unit speed of each joint.

    `anchors` and `axes` are [B, J, 3], in the world frame.
    """
    return torch.cat([torch.linalg.cross(axes, point[:, None] - anchors), axes], -1).mT


def solve(jac: Tensor, twist: Tensor, posture: Tensor, damping: float = 0.02) -> Tensor:
    """The joint change [B, J] that moves the tool by `twist` [B, 6] (m, rad).

    Damped least squares, so it stays bounded at singularities. Of `posture` [B, J], a joint
    change that would be welcome, it adds only the part that does not move the tool.
    """
    gram = jac @ jac.mT + damping**2 * torch.eye(6, dtype=jac.dtype, device=jac.device)
    residual = twist[..., None] - jac @ posture[..., None]
    # solve_ex does not check its result, so it neither waits for a GPU nor raises on a NaN row.
    return posture + (jac.mT @ torch.linalg.solve_ex(gram, residual).result)[..., 0]


def limit(change: Tensor, most: Tensor) -> Tensor:
    """Shrink each row of `change` [B, J] until it is within +-`most` [J], keeping its direction."""
    return change / (change.abs() / most).amax(-1, keepdim=True).clamp(min=1)
