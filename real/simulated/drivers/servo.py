"""MoveIt Servo 2.12, with the settings of ur_moveit_config 3.8."""

from math import inf
from typing import Any

import numpy as np

from real.geometry import Vector, joint_motion, pose_error
from real.simulated.drivers.calls import Fields, Handler, Work, triggered
from real.simulated.dynamics import STEP

_COMMAND_TYPES = {"twist": 1, "pose": 2}
_FASTEST = np.array([[0.6], [0.3]])
"""m/s and rad/s that a command is scaled down to."""
_FILTER = 1.5
"""Its Butterworth filter's coefficient, which delays by half that many cycles."""
_MARGIN = 0.1
"""Radians from a joint's limit, within which it halts."""
_MESSAGES = {0: "No warnings", 6: "Close to a joint bound (position or velocity), halting"}


class Servo:
    def __init__(self, kind: str, timeout: float, joint_range: Vector) -> None:
        self._kind, self._timeout = kind, timeout
        self._low, self._high = (joint_range + np.array([_MARGIN, -_MARGIN])).T
        self._type, self._code, self.paused = 0, 0, False
        self.latest: Vector | None = None
        self._age = inf
        self._filter: tuple[Vector, Vector] | None = None
        """Its last input and output."""

    def servers(self) -> list[Handler]:
        switch = "moveit_msgs/srv/ServoCommandType"
        return [
            Handler("switch_command_type", switch, self._switch, {"command_type": 0}),
            Handler("pause_servo", "std_srvs/srv/SetBool", self._pause, {"data": False}),
        ]

    @property
    def status(self) -> dict[str, Any]:
        """It knows nothing of the controller, nor of whether the command's type is the one set."""
        return {"code": self._code, "message": _MESSAGES[self._code]}

    def receive(self, command: Vector) -> None:
        if self._type == _COMMAND_TYPES[self._kind]:
            self.latest, self._age = command, 0.0

    def aim(self, tool0: Vector, jacobian: Vector) -> None:
        """Work out each cycle's motion of the joints, from where the flange is."""
        if (twist := self.latest) is None:
            return
        if self._kind == "pose":
            twist = pose_error(twist, tool0) / STEP
        parts = twist.reshape(2, 3)
        parts = parts / np.maximum(np.linalg.norm(parts, axis=1, keepdims=True) / _FASTEST, 1)
        self._change = joint_motion(jacobian, parts.ravel() * STEP)

    def cycle(self, measured: Vector) -> Vector | None:
        """The joints that it sends the controller, if any. It starts from the measured ones."""
        self._age += STEP
        if self._age > self._timeout + 1e-9:
            self.latest = None
        if self.latest is None or self.paused:
            self._filter = None
            return None
        wanted = measured + self._change
        bound = np.where(self._change > 0, wanted > self._high, wanted < self._low)
        self._code = 6 if (bound & (self._change != 0)).any() else 0
        wanted = measured if self._code else wanted
        last, output = self._filter or (measured, measured)
        self._filter = wanted, (wanted + last + (_FILTER - 1) * output) / (_FILTER + 1)
        return self._filter[1]

    def _switch(self, fields: Fields) -> Work:
        yield from ()
        if known := fields["command_type"] in (0, 1, 2):
            self._type = fields["command_type"]
        if self._type != _COMMAND_TYPES[self._kind]:
            self.latest = None
        return "succeeded", {"success": known}

    def _pause(self, fields: Fields) -> Work:
        yield from ()
        self.paused = bool(fields["data"])
        return triggered(True)
