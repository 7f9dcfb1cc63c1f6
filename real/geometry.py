"""Rotations and kinematics in NumPy, for nodes with no torch. Quaternions are (w, x, y, z)."""

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]


def multiply(a: Vector, b: Vector) -> Vector:
    (w, x, y, z), (s, t, u, v) = a.tolist(), b.tolist()
    return np.array(
        [
            w * s - x * t - y * u - z * v,
            w * t + x * s + y * v - z * u,
            w * u - x * v + y * s + z * t,
            w * v + x * u - y * t + z * s,
        ]
    )


def rotated(q: Vector, vector: Vector) -> Vector:
    return multiply(multiply(q, np.array([0.0, *vector])), inverse(q))[1:]


def inverse(q: Vector) -> Vector:
    return q * (1, -1, -1, -1)


def from_rotvec(rotvec: Vector) -> Vector:
    angle = float(np.sqrt(rotvec @ rotvec))
    return np.array([np.cos(angle / 2), *rotvec * (np.sin(angle / 2) / angle if angle else 0.5)])


def to_rotvec(q: Vector) -> Vector:
    """`q` may be of any length."""
    sine = float(np.sqrt(q[1:] @ q[1:]))
    return q[1:] * (np.copysign(2 * np.arctan2(sine, abs(q[0])) / sine, q[0]) if sine else 0.0)


def pose_error(goal: Vector, pose: Vector) -> Vector:
    """From `pose` to `goal`: a translation and a rotation vector, in the base frame."""
    return np.concatenate([goal[:3] - pose[:3], to_rotvec(multiply(goal[3:], inverse(pose[3:])))])


def joint_motion(jacobian: Vector, motion: Vector, damping: float = 1e-6) -> Vector:
    """The least joint motion that gives the tool's `motion`, by damped least squares."""
    gram = jacobian @ jacobian.T + damping * np.eye(len(jacobian))
    return jacobian.T @ np.linalg.solve(gram, motion)
