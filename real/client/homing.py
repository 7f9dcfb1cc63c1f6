"""The arm's way home between episodes, through the safety node like any other motion."""

import time
from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from real.client.adapter import RobotAdapter
from real.client.link import Interrupted
from real.geometry import Vector
from real.robot_setup import RobotSetup
from real.safety.status import Status
from vla.data.start import Start

if TYPE_CHECKING:
    from real.client.robot_client import RobotClient

_RESET_STREAM, _OPEN = 6, 0.9
_LOWERING, _GAP, _TOUCH, _BLOCKED = 0.08, 0.008, 0.2, 0.8
"""To put something down: the speed in m/s, and the metres that it may still fall. It has met
something at that share of the force limit, or after so many seconds with no progress."""
_STILL = 0.5
"""An arm has come to rest once a step brings it no nearer than this share of reset.tolerance."""


class Homing:
    def __init__(self, setup: RobotSetup, adapter: RobotAdapter, client: "RobotClient") -> None:
        self._setup, self._adapter, self._client = setup, adapter, client

    def go_home(self, start: Start) -> None:
        robot, space = self._setup.robot, self._adapter.space
        if self._setup.dry_run:
            return
        status, sensed = self._client.wait_until_ready(), self._client.sense()
        teleoperated = robot.reset.scene == "operator" and sensed.get("gripper", 1) < _OPEN
        if teleoperated or (
            status.holding and space.fingertips(self._adapter.position(sensed)) is None
        ):
            self._client.wait_for_reset(
                "the gripper is about to open; take what it holds, and press Reset"
            )
            self._client.wait_until_ready()
        elif status.holding:
            self._put_down(status)
        home, size = space.home.copy(), 3 if robot.cartesian else len(space.home)
        rng = np.random.default_rng((start.seed, _RESET_STREAM))
        home[:size] += rng.uniform(-1, 1, size) * robot.reset.jitter * space.free[:size]
        deadline = time.monotonic() + robot.reset.seconds
        self._client.reset_schedule()
        self._client.on_wait("the arm is going home")
        for place in (*robot.reset.via, home):
            goal = space.inside(np.concatenate([place, space.home[len(place) :]]))
            if not self._go(goal, deadline):
                self._client.wait_for_reset("the arm did not get home; free it, and press Reset")
                raise Interrupted

    def _put_down(self, status: Status) -> None:
        """Straight down to the height at which it was picked up, or until it meets something."""
        robot, adapter, space = self._setup.robot, self._adapter, self._adapter.space
        assert robot.gripper
        floor = robot.table if status.grasp_height is None else status.grasp_height
        opening = 0.0 if robot.gripper.binary else status.executed[-1]
        stride = _LOWERING / robot.control_hz
        sent, lightest = adapter.position(self._client.sense()), status.load
        heights = deque([self._height(sent)], maxlen=round(_BLOCKED * robot.control_hz) + 1)
        self._client.reset_schedule()
        self._client.on_wait("the arm is putting down what it holds")
        while (left := heights[-1] - floor) > _GAP and status.load < lightest + _TOUCH:
            if len(heights) == heights.maxlen and max(heights) - heights[-1] < stride / 2:
                return
            lower = space.lowered(sent, min(stride, left / 2))
            arm = space.motion(sent, lower)[space.free] if robot.cartesian else lower
            beat = self._client.step(np.append(arm, opening))
            if beat.status.spoiled or beat.status.taken_over:
                raise Interrupted
            status, at = beat.status, adapter.position(beat.sensed)
            sent, lightest = at if robot.cartesian else lower, min(lightest, status.load)
            heights.append(self._height(at))

    def _height(self, point: Vector) -> float:
        tip = self._adapter.space.fingertips(point)
        assert tip is not None
        return float(tip[2])

    def _go(self, goal: Vector, deadline: float) -> bool:
        """Readings are of the past, and an arm that is steered by them overshoots. So the way is
        counted in what has been sent. A tool that then rests short of `goal` sets out again."""
        robot, adapter, space = self._setup.robot, self._adapter, self._adapter.space
        near = robot.reset.tolerance * space.lead
        oldest = max(sensor.max_age for sensor in robot.sensors.values())
        sensed, rested = self._client.sense(), 0.0
        at = sent = adapter.position(sensed)
        while time.monotonic() < deadline:
            motion = space.motion(sent, goal) * space.free
            motion /= max(np.abs(motion / (robot.reset.speed * space.step)).max(), 1)
            motion *= sensed.get("gripper", 1) > 0.5  # Not with a thing still in its hand.
            arm = motion[space.free] if robot.cartesian else sent + motion
            beat = self._client.step(np.append(arm, [1.0] * bool(robot.gripper)))
            if beat.status.spoiled or beat.status.taken_over:
                raise Interrupted
            sensed, executed = beat.sensed, np.array(beat.status.executed[: len(arm)])
            motion[space.free] = executed if robot.cartesian else executed - sent
            before, at, sent = at, adapter.position(sensed), space.moved(sent, motion)
            gained = space.motion(before, at) * np.sign(space.motion(before, goal))
            still = (np.maximum(np.abs(motion), gained) <= _STILL * near).all()
            there = (np.abs(space.motion(at, goal)) <= near).all()
            if still and there and sensed.get("gripper", 1) > _OPEN:
                return True
            rested = rested + 1 / robot.control_hz if still else 0.0
            if robot.cartesian and rested > oldest:
                sent, rested = at, 0.0
        return False
