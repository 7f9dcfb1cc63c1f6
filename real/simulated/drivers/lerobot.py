"""An SO-101's Feetech servos, as LeRobot sets them up: proportional, with no integral term."""

import numpy as np

from real.geometry import Vector
from real.robot import Robot
from real.simulated.arm import SimulatedArm
from real.simulated.drivers.fingers import Fingers
from real.simulated.drivers.physical import PhysicalDriver

_STIFFNESS = 17.8
"""Assumed: N m/rad of an STS3215 with LeRobot's P coefficient of 16."""
_GRIP_SPEED, _GRIP_FORCE = 0.3, 18.0
"""Assumed: the jaw's tip at the servo's speed, and at the half torque that LeRobot allows it."""


class LeRobotDriver(PhysicalDriver):
    takes = ("joints",)

    def __init__(self, robot: Robot, arm: SimulatedArm) -> None:
        super().__init__(robot, arm)
        dynamics = self._dynamics
        dynamics.model.body_gravcomp[dynamics.links] = 0
        dynamics.tune(_STIFFNESS, 0)  # The joints' own damping is the motors' back EMF.
        self._fingers = Fingers(dynamics, _GRIP_FORCE)
        self._goal, self._powered = dynamics.joints, True
        self._range = dynamics.joint_range.double().numpy().T
        self._drills |= {"torque_off": self._power_off, "activate": self._power_on}

    @property
    def active(self) -> bool:
        return self._powered

    def _command(self, values: Vector) -> None:
        if self._powered and "block" not in self.faults:
            self._goal = np.clip(values, *self._range)

    def _grip(self, opening: float) -> None:
        if self._powered and "block" not in self.faults:
            self._fingers.drive(opening * self._fingers.max_width, _GRIP_SPEED, _GRIP_FORCE)

    def _advance(self) -> None:
        self._fingers.tick()
        super()._advance()

    def _control(self) -> None:
        self._dynamics.servo(self._goal)

    def _hold(self, joints: Vector) -> None:
        if self._powered:
            self._control()
        else:
            self._dynamics.torque(0)

    def _power_off(self) -> None:
        self._powered = False
        self._fingers.relax()

    def _power_on(self) -> None:
        if not self._powered:
            self._goal, self._powered = self._dynamics.joints, True

    def _mend(self) -> None:
        super()._mend()
        self._power_on()

    def _target(self) -> Vector:
        return self._goal
