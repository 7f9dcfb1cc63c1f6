"""A Robotiq 2F-85 under ros2_controllers' gripper controller, as ros2_robotiq_gripper sets it."""

from collections.abc import Generator

from real.safety.transport import CallStatus
from real.simulated.drivers.calls import Fields, Handler, Work
from real.simulated.drivers.fingers import Fingers

FORCE = 50.0
_SPEED, _WEAKEST, _STRONGEST = 0.15, 20.0, 235.0
_CLOSED, _TOLERANCE = 0.7929, 0.02
"""Radians of the knuckle, which is at 0 when open."""
_PARALLEL = {
    "command.name": [""],
    "command.position": [0.0],
    "command.velocity": [0.0],
    "command.effort": [0.0],
}
_HUMBLE = {"command.position": 0.0, "command.max_effort": 0.0}


class Robotiq:
    """A new goal ends the last. Stalling on an object succeeds, and the fingers go on pushing."""

    def __init__(self, fingers: Fingers) -> None:
        self._fingers, self._goals = fingers, 0

    def servers(self) -> list[Handler]:
        return [
            Handler(
                "gripper_cmd", "control_msgs/action/ParallelGripperCommand", self._go, _PARALLEL
            ),
            Handler("gripper_cmd", "control_msgs/action/GripperCommand", self._go_humble, _HUMBLE),
        ]

    def drive(self, opening: float, force: float = FORCE) -> None:
        self._goals += 1
        width = min(max(opening, 0), 1) * self._fingers.max_width
        self._fingers.drive(width, _SPEED, min(max(force, _WEAKEST), _STRONGEST))

    @property
    def _knuckle(self) -> float:
        return _CLOSED * (1 - self._fingers.width / self._fingers.max_width)

    def _go(self, goal: Fields) -> Work:
        if len(goal["command.position"]) != 1:
            return "rejected", {}
        force = next(iter(goal["command.effort"]), FORCE)
        status, flags = yield from self._reach(goal["command.position"][0], force)
        return status, {"state": {"position": [self._knuckle]}, **flags}

    def _go_humble(self, goal: Fields) -> Work:
        status, flags = yield from self._reach(goal["command.position"], goal["command.max_effort"])
        return status, {"position": self._knuckle, **flags}

    def _reach(
        self, knuckle: float, force: float
    ) -> Generator[None, None, tuple[CallStatus, dict[str, bool]]]:
        self.drive(1 - knuckle / _CLOSED, force)
        goal = self._goals
        while goal == self._goals:
            reached = abs(self._knuckle - knuckle) < _TOLERANCE
            if reached or self._fingers.stalled:
                return "succeeded", {"reached_goal": reached, "stalled": not reached}
            yield
        return "aborted", {"reached_goal": False, "stalled": False}
