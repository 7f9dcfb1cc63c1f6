"""Where an arm can be, as a box of plain numbers, so that one set of limits serves every robot.

A joint is its angle. A tool is its position, and its turn from home as a rotation vector in the
base frame: a tool that points down is near zero there, and never near ±π.
"""

import numpy as np
from numpy.typing import ArrayLike

from real.geometry import Vector, from_rotvec, inverse, multiply, to_rotvec
from real.robot import AXES, Robot
from real.safety.kinematics import ForwardKinematics
from vla.errors import HoneError


class Workspace:
    """Of joints."""

    def __init__(self, robot: Robot) -> None:
        limits = robot.limits
        self.low, self.high = np.array(limits.low), np.array(limits.high)
        self.step, self.speed, self.lead = (
            self._each(own) for own in (limits.step, limits.speed, limits.lead)
        )
        self.sag = self._each(limits.sag) if limits.sag else 0 * self.lead
        self.hang = -limits.load_sag + 0 * self.lead, limits.load_sag + 0 * self.lead
        """The least and the most that a load adds to the way from the arm to its target."""
        self.home = self.point(robot.home)
        self.free = np.ones(len(self.low), np.bool_)

    def point(self, measured: ArrayLike) -> Vector:
        """From what the robot reports and is sent."""
        return np.array(measured, np.float64)

    def target(self, point: Vector) -> Vector:
        """The inverse of `point`."""
        return point

    def moved(self, point: Vector, motion: Vector) -> Vector:
        return point + motion

    def motion(self, start: Vector, end: Vector) -> Vector:
        """The inverse of `moved`."""
        return end - start

    def inside(self, point: Vector) -> Vector:
        return point.clip(self.low, self.high)

    def open(self, opening: float) -> None:
        """It is told the gripper's opening, on which the arm's lowest point may depend."""

    def fingertips(self, point: Vector) -> Vector | None:
        """Their position, if that is known."""
        return None

    def lowered(self, point: Vector, metres: float) -> Vector:
        """With the fingertips a little lower. It needs `fingertips` to be known."""
        return self.inside(point - metres * np.eye(len(point))[2])

    def beyond(self, point: Vector) -> float:
        """Metres by which the fingertips are outside a box that `inside` cannot always reach."""
        return 0.0

    def slowed(self, motion: Vector, seconds: float) -> Vector:
        """As much of `motion`, in its own direction, as the speed limits allow in that time."""
        needed = float((self._lengths(motion) / self.speed).max())
        return motion if needed <= seconds else motion * (seconds / needed)

    def _each(self, limit: tuple[float, ...]) -> Vector:
        return np.broadcast_to(limit, self.low.shape).astype(np.float64)

    def _lengths(self, motion: Vector) -> Vector:
        return np.abs(motion)


class BoxedJointWorkspace(Workspace):
    """Of joints, whose fingertips must stay in a box too, and its links above that box's floor."""

    def __init__(self, robot: Robot) -> None:
        super().__init__(robot)
        assert robot.tool
        jaw, low = robot.gripper.joint if robot.gripper else None, robot.tool.low
        self._kinematics = ForwardKinematics(robot.tool, robot.joints.names, jaw)
        self._box = np.array([*low, low[2]]), np.array([*robot.tool.high, np.inf])
        for place in (robot.home, *robot.reset.via):
            if self.beyond(np.array(place)):
                tip = self.fingertips(np.array(place)).round(3).tolist()
                raise HoneError(f"Home or reset.via puts the fingertips at {tip}, outside tool.")

    def open(self, opening: float) -> None:
        self._kinematics.open(opening)

    def fingertips(self, point: Vector) -> Vector:
        return self._kinematics.fingertips(point)

    def lowered(self, point: Vector, metres: float) -> Vector:
        return self.inside(
            point - _least_change(self._kinematics.jacobian(point)[:3], [0, 0, metres])
        )

    def beyond(self, point: Vector) -> float:
        return float(np.abs(self._excess(point)).max())

    def inside(self, point: Vector) -> Vector:
        """The least change of the joints, so that the fingertips slide along a wall."""
        point = super().inside(point)
        for _ in range(8):
            if not (walls := np.abs(excess := self._excess(point)) > 1e-6).any():
                break
            rows = self._kinematics.jacobian(point)[walls]
            point = super().inside(point - _least_change(rows, excess[walls]))
        return point

    def _excess(self, point: Vector) -> Vector:
        extremes = self._kinematics.extremes(point)
        return extremes - extremes.clip(*self._box)


class CartesianWorkspace(Workspace):
    def __init__(self, robot: Robot) -> None:
        self._centre = np.array(robot.home[3:]) / np.linalg.norm(robot.home[3:])
        super().__init__(robot)
        self.free = np.array([axis in robot.axes for axis in AXES])
        self.hang = np.zeros(6), robot.limits.load_sag * np.eye(6)[2]

    def fingertips(self, point: Vector) -> Vector:
        return point[:3]

    def point(self, measured: ArrayLike) -> Vector:
        pose = np.asarray(measured, np.float64)
        return np.concatenate([pose[:3], to_rotvec(multiply(pose[3:], inverse(self._centre)))])

    def target(self, point: Vector) -> Vector:
        return np.concatenate([point[:3], multiply(from_rotvec(point[3:]), self._centre)])

    def moved(self, point: Vector, motion: Vector) -> Vector:
        turn = multiply(from_rotvec(motion[3:]), from_rotvec(point[3:]))
        return np.concatenate([point[:3] + motion[:3], to_rotvec(turn)])

    def motion(self, start: Vector, end: Vector) -> Vector:
        turn = multiply(from_rotvec(end[3:]), from_rotvec(-start[3:]))
        return np.concatenate([end[:3] - start[:3], to_rotvec(turn)])

    def _each(self, limit: tuple[float, ...]) -> Vector:
        return np.repeat(np.array(limit, np.float64), 3)

    def _lengths(self, motion: Vector) -> Vector:
        return np.repeat(np.linalg.norm(motion.reshape(2, 3), axis=1), 3)


def _least_change(jacobian: Vector, motion: ArrayLike) -> Vector:
    """Of the joints, by damped least squares."""
    damped = jacobian @ jacobian.T + 1e-4 * np.eye(len(jacobian))
    return jacobian.T @ np.linalg.solve(damped, np.asarray(motion, np.float64))


def workspace_of(robot: Robot) -> Workspace:
    return (
        CartesianWorkspace if robot.cartesian else BoxedJointWorkspace if robot.tool else Workspace
    )(robot)
