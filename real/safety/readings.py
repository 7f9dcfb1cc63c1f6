"""The robot's latest readings, and what they say against moving it."""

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
        self._position = self._feeds["pose" if robot.cartesian else "joints"]

    @property
    def at(self) -> Vector | None:
        """Where the arm was last seen."""
        return None if (value := self._position.value) is None else self._space.point(value)

    def fresh(self, now: float) -> Vector | None:
        return None if self._position.problem(now) else self.at

    @property
    def grip(self) -> float:
        return min(max(float(self._value("gripper") or 0.0), 0.0), 1.0)

    @property
    def wrench(self) -> Vector | None:
        return self._value("wrench")

    @property
    def load(self) -> float:
        """The greater of force and torque, as a share of its limit."""
        return float(
            (self._sizes() / (self._limits.force or inf, self._limits.torque or inf)).max()
        )

    def problems(self, now: float) -> list[str]:
        """Each holds the arm while it lasts."""
        stale = filter(None, (feed.problem(now) for feed in self._feeds.values()))
        return [*stale, *(self._driver.holds() if self._driver else ())]

    def fault(self) -> str:
        """Why the robot has stopped itself, by its own word."""
        if self._value("fault"):
            return "the robot reports a fault"
        return self._driver.robot_stop() if self._driver else ""

    def not_running(self) -> str:
        """That, or that its controller is inactive."""
        return self.fault() or (self._driver.controller_stop() if self._driver else "")

    def overload(self, allowed: float) -> str:
        if self.load <= allowed:
            return ""
        return "the load is {:.0f} N and {:.1f} N m, beyond the limit".format(*self._sizes())

    def outside(self) -> str:
        at, space = self.at, self._space
        if at is not None and (np.abs(at - space.inside(at)) > space.lead).any():
            return f"the arm is at {at.round(2).tolist()}, outside its limits; move it in by hand"
        return ""

    def _sizes(self) -> Vector:
        wrench = self.wrench
        return np.zeros(2) if wrench is None else np.linalg.norm(wrench.reshape(2, 3), axis=1)

    def _value(self, name: str) -> Vector | None:
        return self._feeds[name].value if name in self._feeds else None
