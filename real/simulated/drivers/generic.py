"""An ideal driver: the arm follows whatever it was last sent."""

from math import inf
from typing import Any

import numpy as np
import torch

from real.geometry import Vector, from_rotvec, multiply, pose_error
from real.robot import Robot
from real.simulated.arm import HZ, SimulatedArm
from real.simulated.drivers.base import SimulatedDriver

_STIFFNESS = np.repeat([1000.0, 30.0], 3)
"""N/m and N m/rad. The wrench is what such a spring would give between the tool and its target."""


class GenericDriver(SimulatedDriver):
    camera_hz = HZ

    def __init__(self, robot: Robot, arm: SimulatedArm) -> None:
        super().__init__(robot, arm)
        self._most = torch.tensor(arm.env.physics.arm.max_speed) / robot.control_hz
        self._goal, self._opening = arm.pose if robot.cartesian else arm.joints, 1.0
        self._twist, self._twisted = np.zeros(6), -inf

    def readings(self) -> dict[str, Any]:
        return super().readings() | {"wrench": self._wrench()}

    def _command(self, values: Vector) -> None:
        if self.robot.command.kind == "twist":
            self._twist, self._twisted = values, self.now
        elif "block" not in self.faults:
            self._goal = values

    def _grip(self, opening: float) -> None:
        self._opening = opening

    def _advance(self) -> None:
        env, robot, goal = self.arm.env, self.robot, self._goal
        fresh = self.now - self._twisted < (robot.command.timeout or -inf) - 1e-9
        if fresh and "block" not in self.faults:
            turn = multiply(from_rotvec(self._twist[3:] / HZ), goal[3:])
            self._goal = np.concatenate([goal[:3] + self._twist[:3] / HZ, turn])
        wanted = pose_error(self._goal, self.arm.pose) if robot.cartesian else self._goal
        joints = torch.tensor(wanted).float()[None]
        if robot.cartesian:
            joints = env.controller.track(env.reading, joints, self._most)
        width = torch.tensor([self._opening * env.physics.max_width])
        env.physics.advance(torch.tensor([True]), joints, width)

    def _target(self) -> Vector:
        return self._goal

    def _contact_force(self) -> Vector:
        return self._wrench()[:3]

    def _grip_force(self) -> float:
        """As the Panda's fingers would give, at 1 N for each millimetre and 20 N at most."""
        short = self.arm.width - self._opening * self.arm.env.physics.max_width
        return float(np.clip(1000 * short, 0, 20))

    def _wrench(self) -> Vector:
        if not self.robot.cartesian:
            return np.zeros(6)
        return -_STIFFNESS * pose_error(self._goal, self.arm.pose)
