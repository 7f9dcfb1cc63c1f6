"""franka_gripper of franka_ros2 3.4, and the hand behind it."""

from collections import deque
from collections.abc import Generator

from real.simulated.drivers.calls import TRIGGER, Fields, Handler, Work, triggered, wait
from real.simulated.drivers.fingers import Fingers

Motion = Generator[None, None, bool]
STATE_HZ = 15
_SPEED, _EPSILON = 0.1, 0.005
"""The node's defaults, in m/s and m. That speed is also the hand's highest."""
_WEAKEST, _STRONGEST = 30.0, 70.0
_LATENCY = 0.06
"""Assumed: seconds before a motion begins."""
_GRASP = {"width": 0.0, "epsilon.inner": 0.0, "epsilon.outer": 0.0, "speed": 0.0, "force": 0.0}
_COMMAND = {"command.position": 0.0, "command.max_effort": 0.0}


class FrankaHand:
    def __init__(self, fingers: Fingers) -> None:
        self._fingers, self.homed, self._grasping = fingers, True, False
        self._queue: deque[Motion] = deque()
        self._stops = 0

    def servers(self) -> list[Handler]:
        return [
            Handler("gripper_action", "control_msgs/action/GripperCommand", self.command, _COMMAND),
            Handler("grasp", "franka_msgs/action/Grasp", self._serve_grasp, _GRASP),
            Handler("move", "franka_msgs/action/Move", self._serve_move, {"width": 0, "speed": 0}),
            Handler("homing", "franka_msgs/action/Homing", lambda _: self._action(self._home())),
            Handler("stop", TRIGGER, self._stop),
        ]

    def command(self, fields: Fields) -> Work:
        """Wider than now is a move, and narrower a grasp with the default tolerance."""
        fingers, width = self._fingers, 2 * fields["command.position"]
        result = {"position": 0.0, "effort": 0.0, "stalled": False, "reached_goal": False}
        if not 0 <= width <= fingers.max_width * self.homed:
            return "aborted", result
        if abs(width - max(fingers.width, 0)) < 1e-4:
            done = True
        elif width > fingers.width:
            done = yield from self._in_turn(self._move(width, _SPEED))
        else:
            bounds = width - _EPSILON, width + _EPSILON
            force = fields["command.max_effort"]
            done = yield from self._in_turn(self._grasp(*bounds, _SPEED, force))
        result |= {"position": max(fingers.width, 0), "reached_goal": done}
        return "succeeded" if done else "aborted", result

    def _serve_grasp(self, goal: Fields) -> Work:
        bounds = goal["width"] - goal["epsilon.inner"], goal["width"] + goal["epsilon.outer"]
        return self._action(self._grasp(*bounds, goal["speed"], goal["force"]))

    def _serve_move(self, goal: Fields) -> Work:
        return self._action(self._move(goal["width"], goal["speed"]))

    def _action(self, motion: Motion) -> Work:
        done = yield from self._in_turn(motion)
        return "succeeded" if done else "aborted", {"success": done, "error": ""}

    def _stop(self, _: Fields) -> Work:
        self._stops, self._grasping = self._stops + 1, False
        self._fingers.relax()
        yield from wait(_LATENCY)
        return triggered(True)

    def _in_turn(self, motion: Motion) -> Motion:
        """Every goal is accepted, and none interrupts another."""
        self._queue.append(motion)
        while self._queue[0] is not motion:
            yield
        yield from wait(_LATENCY)
        done = yield from motion
        self._queue.popleft()
        return done

    def _settle(self) -> Motion:
        """False if it is stopped first."""
        stops = self._stops
        while not self._fingers.stalled and stops == self._stops:
            yield
        return stops == self._stops

    def _move(self, width: float, speed: float) -> Motion:
        fingers = self._fingers
        if not (self.homed and speed > 0 and 0 <= width <= fingers.max_width):
            return False
        self._grasping = False
        fingers.drive(width, min(speed, _SPEED), _WEAKEST)
        if (yield from self._settle()) and abs(fingers.width - width) < 0.001:
            return True
        fingers.relax()
        return False

    def _grasp(self, least: float, most: float, speed: float, force: float) -> Motion:
        fingers = self._fingers
        if self._grasping or not (self.homed and speed > 0):
            return False
        fingers.squeeze(min(speed, _SPEED), min(max(force, _WEAKEST), _STRONGEST))
        self._grasping = (yield from self._settle()) and least < max(fingers.width, 0) < most
        if not self._grasping:
            fingers.relax()
        return self._grasping

    def _home(self) -> Motion:
        self._grasping = False
        for width in (0.0, self._fingers.max_width):
            self._fingers.drive(width, _SPEED / 2, _WEAKEST)
            if not (yield from self._settle()):
                return False
        self.homed = True
        return True
