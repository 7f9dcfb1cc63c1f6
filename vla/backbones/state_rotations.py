"""Finds the rotations in a simulator's state vector that appear under several equivalent values.

That vector has no names, and to take a number for a rotation wrongly would hide its sign from the
policy. So this asks for more than `rotation_detection` does: the numbers must leave no doubt.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from vla.rotations import Rotation, without_overlaps

_EXACT = 1e-4
_MIN_ROWS, _MIN_FRACTION = 20, 0.98
_PAIRS = 2000
"""Rows that are compared with each other."""
_RANGES = ((-math.pi, math.pi), (0.0, math.tau), (-180.0, 180.0))
_NEAR_THE_END = 0.003
"""How near an angle must come to each end of its range, as a fraction of a turn."""


def state_rotations(states: Tensor) -> list[Rotation]:
    """From float64 [N, P] on the CPU."""
    return [*without_overlaps(_quaternions(states)), *_angles(states)]


def _quaternions(states: Tensor) -> Iterator[Rotation]:
    """Four numbers of unit norm, or zeros for an object that is absent, with both q and -q seen."""
    for first in range(states.shape[1] - 3):
        rows = states[:, first : first + 4]
        q = rows[(rows.square().sum(1) - 1).abs() < _EXACT]
        if len(q) < max(_MIN_ROWS, _MIN_FRACTION * int(rows.any(1).sum())):
            continue
        # If an end adds nothing to the norm, it may be a direction, or a cosine and a sine.
        if q[:, [0, 3]].square().amax(0).min() < 10 * _EXACT:
            continue
        some = q[:: len(q) // _PAIRS + 1]
        if (some @ q.T[:, :: len(q) // (4 * _PAIRS) + 1]).min() < -0.98:
            axis = torch.linalg.eigh(q.T @ q).eigenvectors[:, -1]
            yield Rotation("quaternion", first, tuple(axis.tolist()))


def _angles(states: Tensor) -> Iterator[Rotation]:
    """Numbers that reach both ends of one turn, and never pass them."""
    for first, column in enumerate(states.T):
        for low, high in _RANGES:
            gaps = torch.stack([column.min() - low, high - column.max()]) / (period := high - low)
            if ((gaps > -1e-6) & (gaps < _NEAR_THE_END)).all():
                mean = (1j * math.tau * column / period).exp().mean().angle().item()
                yield Rotation("angle", first, (mean * period / math.tau,), period)
