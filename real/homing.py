"""The arm's way home between episodes, through the safety node like any other motion."""

import time
from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from real.body import Body
from real.link import Interrupted
from real.rig import Rig
from real.space import Vector
from real.status import Status
from vla.data.start import Start

if TYPE_CHECKING:
    from real.pilot import Pilot

_RESET_STREAM, _OPEN = 6, 0.9
_LOWERING, _GAP, _TOUCH, _BLOCKED = 0.08, 0.008, 0.2, 0.8
"""To put something down: the speed in m/s, and the metres that it may still fall. It has met
something at that share of the force limit, or after so many seconds with no progress."""
_STILL = 0.5
"""An arm has come to rest once a step brings it no nearer than this share of reset.tolerance."""


class Homing:
    def __init__(self, rig: Rig, body: Body, pilot: "Pilot") -> None:
        self._rig, self._body, self._pilot = rig, body, pilot

    def go_home(self, start: Start) -> None:
        robot, space = self._rig.robot, self._body.space
        if self._rig.dry_run:
            return
        status, sensed = self._pilot.ready(), self._pilot.sense()
        by_hand = robot.reset.scene == "operator" and sensed.get("gripper", 1) < _OPEN
        if by_hand or (status.holding and space.fingertips(self._body.where(sensed)) is None):
            self._pilot.ask("the gripper is about to open; take what it holds, and press Reset")
            self._pilot.ready()
        elif status.holding:
            self._put_down(status)
        home, size = space.home.copy(), 3 if robot.cartesian else len(space.home)
        chance = np.random.default_rng((start.seed, _RESET_STREAM))
        home[:size] += chance.uniform(-1, 1, size) * robot.reset.jitter * space.free[:size]
        deadline = time.monotonic() + robot.reset.seconds
        self._pilot.pause()
        self._pilot.waiting("the arm is going home")
        for place in (*robot.reset.via, home):
            goal = space.inside(np.concatenate([place, space.home[len(place) :]]))
            if not self._go(goal, deadline):
                self._pilot.ask("the arm did not get home; free it, and press Reset")
                raise Interrupted

    def _put_down(self, status: Status) -> None:
        """Straight down to the height at which it was picked up, or until it meets something."""
        robot, body, space = self._rig.robot, self._body, self._body.space
        assert robot.gripper
        floor = robot.table if status.grasp_height is None else status.grasp_height
        opening = 0.0 if robot.gripper.binary else status.executed[-1]
        stride = _LOWERING / robot.control_hz
        sent, lightest = body.where(self._pilot.sense()), status.load
        heights = deque([self._height(sent)], maxlen=round(_BLOCKED * robot.control_hz) + 1)
        self._pilot.pause()
        self._pilot.waiting("the arm is putting down what it holds")
        while (left := heights[-1] - floor) > _GAP and status.load < lightest + _TOUCH:
            if len(heights) == heights.maxlen and max(heights) - heights[-1] < stride / 2:
                return
            lower = space.lowered(sent, min(stride, left / 2))
            arm = space.motion(sent, lower)[space.free] if robot.cartesian else lower
            beat = self._pilot.step(np.append(arm, opening))
            if beat.status.spoiled or beat.status.taken_over:
                raise Interrupted
            status, at = beat.status, body.where(beat.sensed)
            sent, lightest = at if robot.cartesian else lower, min(lightest, status.load)
            heights.append(self._height(at))

    def _height(self, point: Vector) -> float:
        tip = self._body.space.fingertips(point)
        assert tip is not None
        return float(tip[2])

    def _go(self, goal: Vector, deadline: float) -> bool:
        """Readings are of the past, and an arm that is steered by them overshoots. So the way is
        counted in what has been sent. A tool that then rests short of `goal` sets out again."""
        robot, body, space = self._rig.robot, self._body, self._body.space
        near = robot.reset.tolerance * space.lead
        oldest = max(sensor.max_age for sensor in robot.sensors.values())
        sensed, rested = self._pilot.sense(), 0.0
        at = sent = body.where(sensed)
        while time.monotonic() < deadline:
            motion = space.motion(sent, goal) * space.free
            motion /= max(np.abs(motion / (robot.reset.speed * space.step)).max(), 1)
            motion *= sensed.get("gripper", 1) > 0.5  # Not with a thing still in its hand.
            arm = motion[space.free] if robot.cartesian else sent + motion
            beat = self._pilot.step(np.append(arm, [1.0] * bool(robot.gripper)))
            if beat.status.spoiled or beat.status.taken_over:
                raise Interrupted
            sensed, executed = beat.sensed, np.array(beat.status.executed[: len(arm)])
            motion[space.free] = executed if robot.cartesian else executed - sent
            before, at, sent = at, body.where(sensed), space.moved(sent, motion)
            gained = space.motion(before, at) * np.sign(space.motion(before, goal))
            still = (np.maximum(np.abs(motion), gained) <= _STILL * near).all()
            there = (np.abs(space.motion(at, goal)) <= near).all()
            if still and there and sensed.get("gripper", 1) > _OPEN:
                return True
            rested = rested + 1 / robot.control_hz if still else 0.0
            if robot.cartesian and rested > oldest:
                sent, rested = at, 0.0
        return False
