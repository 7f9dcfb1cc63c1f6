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
    change that is preferred, it adds only the null-space part, which does not move the tool.
    """
    gram = jac @ jac.mT + damping**2 * torch.eye(6, dtype=jac.dtype, device=jac.device)
    residual = twist[..., None] - jac @ posture[..., None]
    # solve_ex does not check its result, so it neither waits for a GPU nor raises on a NaN row.
    return posture + (jac.mT @ torch.linalg.solve_ex(gram, residual).result)[..., 0]


def limit(change: Tensor, most: Tensor) -> Tensor:
    """Shrink each row of `change` [B, J] until it is within +-`most` [J], keeping its direction."""
    return change / (change.abs() / most).amax(-1, keepdim=True).clamp(min=1)


def position_first(jac: Tensor, twist: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """As `solve`, for an arm with too few joints for every twist. It turns only as it is free to.

    The change stays from `low` to `high` [B, J]: the other joints make up for one at its limit.
    """
    change, free = torch.zeros_like(low), torch.ones_like(low, dtype=torch.bool)
    spare = torch.eye(low.shape[1], dtype=jac.dtype, device=jac.device)
    off = twist[:, 3:, None].norm(dim=1, keepdim=True)
    for _ in range(2):
        pinned = (change * ~free)[..., None]
        linear, angular = (jac * free[:, None]).split(3, 1)
        move, turn = (twist[..., None] - jac @ pinned).split(3, 1)
        # Damping grows with the error, so that the arm settles even when it is stretched out.
        inverse = _inverse(linear, 0.005**2 + 0.2 * move.square().sum(1, keepdim=True))
        moved, idle = inverse @ move, spare - inverse @ linear
        turned = idle @ _inverse(angular @ idle, 0.05**2 + 0.6 * off) @ (turn - angular @ moved)
        # Near the best that it can do, it stops, or it would creep on for seconds.
        turned *= (1 - 0.1 * off / turned.norm(dim=1, keepdim=True).clamp(min=1e-9)).clamp(min=0)
        wanted = (pinned + moved + turned)[..., 0]
        change = wanted.clamp(low, high)
        free = free & (change == wanted)
    return change


def _inverse(jac: Tensor, damping: Tensor) -> Tensor:
    """The pseudo-inverse of `jac` [B, 3, J], with `damping` [B, 1, 1] added to its Gram matrix."""
    gram = jac @ jac.mT + damping * torch.eye(3, dtype=jac.dtype, device=jac.device)
    return torch.linalg.solve_ex(gram, jac).result.mT
