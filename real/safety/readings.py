"""The robot's latest readings, and the reasons that they give for not moving it."""

from collections.abc import Mapping
from math import inf

import numpy as np

from real.geometry import Vector
from real.robot import Robot
from real.safety.driver_client import DriverClient
from real.safety.workspace import Workspace
from real.sensor_feed import SensorFeed


class Readings:
    def __init__(
        self,
        robot: Robot,
        space: Workspace,
        feeds: Mapping[str, SensorFeed],
        driver: DriverClient | None,
    ) -> None:
        self._limits, self._space, self._driver = robot.limits, space, driver
        self._feeds = {name: feeds[name] for name in robot.sensors}
        self._position_feed = self._feeds["pose" if robot.cartesian else "joints"]

    @property
    def position(self) -> Vector | None:
        """The arm's last measured position."""
        return None if (value := self._position_feed.value) is None else self._space.point(value)

    def fresh(self, now: float) -> Vector | None:
        return None if self._position_feed.problem(now) else self.position

    @property
    def opening(self) -> float:
        return min(max(float(self._value("gripper") or 0.0), 0.0), 1.0)

    @property
    def wrench(self) -> Vector | None:
        return self._value("wrench")

    @property
    def load(self) -> float:
        """The greater of force and torque, as a fraction of its limit."""
        return float(
            (self._magnitudes() / (self._limits.force or inf, self._limits.torque or inf)).max()
        )

    def problems(self, now: float) -> list[str]:
        """The problems that hold the arm while they last."""
        stale = filter(None, (feed.problem(now) for feed in self._feeds.values()))
        return [*stale, *(self._driver.holds() if self._driver else ())]

    def fault(self) -> str:
        """Why the robot has stopped itself, as it reports."""
        if self._value("fault"):
            return "the robot reports a fault"
        return self._driver.robot_stop() if self._driver else ""

    def not_running(self) -> str:
        """The fault, or else that its controller is inactive."""
        return self.fault() or (self._driver.controller_stop() if self._driver else "")

    def overload(self, allowed: float) -> str:
        if self.load <= allowed:
            return ""
        return "the load is {:.0f} N and {:.1f} N m, beyond the limit".format(*self._magnitudes())

    def outside(self) -> str:
        at, space = self.position, self._space
        if at is not None and space.far_outside(at):
            return f"the arm is at {at.round(2).tolist()}, outside its limits; move it in by hand"
        return ""

    def _magnitudes(self) -> Vector:
        wrench = self.wrench
        return np.zeros(2) if wrench is None else np.linalg.norm(wrench.reshape(2, 3), axis=1)

    def _value(self, name: str) -> Vector | None:
        return self._feeds[name].value if name in self._feeds else None
