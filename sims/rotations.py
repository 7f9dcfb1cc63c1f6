"""Batched rotations. Quaternions are unit (w, x, y, z) on the last axis."""

import torch
from torch import Tensor


def multiply(a: Tensor, b: Tensor) -> Tensor:
    """The rotation `b` followed by `a`."""
    a, b = torch.broadcast_tensors(a, b)
    aw, av, bw, bv = a[..., :1], a[..., 1:], b[..., :1], b[..., 1:]
    w = aw * bw - (av * bv).sum(-1, keepdim=True)
    return torch.cat([w, aw * bv + bw * av + torch.linalg.cross(av, bv)], -1)


def inverse(q: Tensor) -> Tensor:
    return torch.cat([q[..., :1], -q[..., 1:]], -1)


def rotate(q: Tensor, vector: Tensor) -> Tensor:
    """`vector` [..., 3] turned by `q`."""
    axis, vector = torch.broadcast_tensors(q[..., 1:], vector)
    twice = 2 * torch.linalg.cross(axis, vector)
    return vector + q[..., :1] * twice + torch.linalg.cross(axis, twice)


def from_rotvec(rotvec: Tensor) -> Tensor:
    """The quaternion of an axis scaled by its angle in radians."""
    half = rotvec.norm(dim=-1, keepdim=True) / 2
    return torch.cat([half.cos(), rotvec * torch.sinc(half / torch.pi) / 2], -1)


def to_rotvec(q: Tensor) -> Tensor:
    """The axis scaled by the angle, which is in [0, pi]."""
    q = torch.where(q[..., :1] < 0, -q, q)
    half = torch.atan2(q[..., 1:].norm(dim=-1, keepdim=True), q[..., :1])
    return 2 * q[..., 1:] / torch.sinc(half / torch.pi)


def axis(q: Tensor, which: int) -> Tensor:
    """[..., 3]: where `q` takes the x, y or z axis, numbered from 0."""
    return rotate(q, torch.eye(3, dtype=q.dtype, device=q.device)[which])


def from_yaw(yaw: Tensor) -> Tensor:
    """[..., 4] from angles [...] about the vertical."""
    zero = torch.zeros_like(yaw)
    return torch.stack([(yaw / 2).cos(), zero, zero, (yaw / 2).sin()], -1)
