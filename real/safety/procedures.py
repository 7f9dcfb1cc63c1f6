"""What the safety node does with the arm by itself. Each procedure is a generator of `Steps`."""

import re
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass, field
from math import inf

import numpy as np

from real.geometry import Vector
from real.robot import Robot
from real.safety.command_limiter import CommandLimiter
from real.safety.driver_client import DriverClient
from real.safety.transport import Steps, pause
from vla.errors import HoneError

_SLOW = 0.25
"""The share of limits.step at which the safety node moves the arm by itself."""
RELIEF = 0.5
"""The share of its limit below which a load needs no backing off."""
_PROBE, _FASTEST, _PROBE_SECONDS = 0.02, 1.5, 0.25
"""Twists in m/s: the first and the last that are tried, each for that long."""
_ALIGNED = 0.8
"""The least cosine between a command and the motion that it gives."""


@dataclass
class ProcedureContext:
    """What a procedure may read, which is renewed for each command, and what it may set."""

    robot: Robot
    motion: CommandLimiter
    driver: DriverClient | None
    now: float = -inf
    at: Vector = field(default_factory=lambda: np.zeros(0))
    load: float = 0.0
    """The greater of force and torque, as a share of its limit."""
    grip: float = 0.0
    trail: deque[Vector] = field(default_factory=lambda: deque(maxlen=4))
    """Where it has just been, oldest first."""

    moves: bool = False
    """Whether commands are sent. None is before the controller's settings are known."""
    proving: bool = False
    """Whether a target may yet turn out to mean something else to the controller."""
    twist: Vector | None = None
    """To be sent as it is."""
    opening: float | None = None
    question: str = ""
    choices: list[str] = field(default_factory=list)
    answer: str | None = None

    def clock(self) -> float:
        return self.now

    def leave_trail(self) -> None:
        spacing = self.motion.space.lead / 4
        if not self.trail or (np.abs(self.at - self.trail[-1]) > spacing).any():
            if self.trail and not self.can_retrace:
                self.trail.clear()
            self.trail.append(self.at)

    @property
    def can_retrace(self) -> bool:
        """Whether it is still where its trail ends, and has not been moved by hand since."""
        lead = self.motion.space.lead
        return bool(self.trail) and bool((np.abs(self.at - self.trail[-1]) <= lead / 2).all())

    def relax(self) -> None:
        """As before any procedure."""
        self.twist, self.question, self.choices, self.answer = None, "", [], None
        self.proving = False

    def ask(self, question: str, *choices: str) -> Generator[str, None, str]:
        """With no choices, the answer is a number."""
        self.question, self.choices, self.answer = question, list(choices), None
        while (answer := self.answer) is None:
            yield "a question waits for its answer"
        self.question, self.choices = "", []
        return answer

    def hear(self, text: str) -> str:
        """Returns why `text` is no answer, if it is none."""
        text = text.strip().lower()
        if not self.question:
            return "Nothing is being asked."
        if self.choices and text not in self.choices:
            return f"Answer {' or '.join(self.choices)}."
        if not (self.choices or re.fullmatch(r"\d{1,3}([.,]\d+)?", text, re.ASCII)):
            return "Answer with a number of centimetres, such as 18.5."
        self.answer = text.replace(",", ".")
        return ""

    def move(self, goal: Vector, doing: str) -> Steps:
        """Take the target there slowly, whether or not the arm comes along."""
        motion, space, sent = self.motion, self.motion.space, self.motion.goal
        self.moves, way = True, space.motion(sent, space.inside(goal))
        stride = np.minimum(_SLOW * space.step, space.speed * motion.period / 2)
        count = int(np.ceil(np.abs(way / stride).max()))
        for number in range(1, count + 1):
            motion.glide(space.moved(sent, way * number / count), self.now)
            yield from pause(motion.period, self.clock, doing)


def prepare(arm: ProcedureContext) -> Steps:
    if arm.driver:
        yield from arm.driver.require_parameters()
        yield from arm.driver.run(*arm.robot.prepare)


def confirm_no_contact(arm: ProcedureContext) -> Steps:
    question = "The force sensor reads a load, and is to be zeroed. Does the tool touch anything?"
    if (yield from arm.ask(question, "free", "touching")) == "touching":
        raise HoneError("the tool touches something; free it with the robot's own controls")


def tare(arm: ProcedureContext) -> Steps:
    assert arm.driver
    assert arm.robot.tare
    yield from arm.driver.run(arm.robot.tare)
    yield from pause(0.2, arm.clock, "zeroing the force sensor")


def back_off(arm: ProcedureContext) -> Steps:
    """A stiff arm keeps its load when it stops. The way that it came by is known to be free."""
    doing = "backing off from the load"
    for place in reversed(list(arm.trail)):
        if arm.load > RELIEF:
            yield from arm.move(place, doing)
    deadline = arm.now + 2
    while arm.load > RELIEF and arm.now < deadline:
        yield doing
    arm.motion.rest(arm.at)
    if arm.load > 1:
        raise HoneError("backing off did not relieve the load")


def measure_twist_gain(arm: ProcedureContext) -> Steps:
    """MoveIt Servo starts each cycle from the measured joints, so an arm that lags realises only
    a share of a twist. Ever larger twists are sent until the tool moves, which gives that share."""
    motion, doing = arm.motion, "measuring how the arm follows a twist"
    way, speed, home = inward(arm), _PROBE, arm.at
    enough, arm.moves = _PROBE * _PROBE_SECONDS / 4, True
    while speed <= (arm.robot.command.max_twist or (_FASTEST,))[0]:
        arm.twist, began, start = speed * way, arm.now, arm.at
        path: list[tuple[float, Vector]] = []
        while arm.now - began < _PROBE_SECONDS and _far(start, arm.at) < 8 * enough:
            motion.rest(arm.at)
            yield doing
            path.append((arm.now, arm.at))
        then, middle = path[len(path) // 2 - 1]  # The first half is spent getting up to speed.
        if _far(middle, arm.at) >= enough:
            arm.twist, moved = None, (arm.at - middle)[:3]
            require_aligned(way[:3], moved)
            motion.set_share(float(moved @ way[:3]) / (speed * (arm.now - then)))
            motion.rest(arm.at)
            yield from arm.move(home, doing)
            return
        speed *= 2
    raise HoneError(f"the arm does not move for a twist on {arm.robot.command.topic}")


def inward(arm: ProcedureContext) -> Vector:
    """A direction of the tool: upwards if there is room, and sideways to the box's middle, so
    that a frame that is turned about any axis shows."""
    space, way = arm.motion.space, np.zeros(6)
    way[:3] = np.where(arm.at <= (space.low + space.high) / 2, 1.0, -1.0)[:3]
    way[2] = 1.0 if arm.at[2] + 2 * space.lead[2] < space.high[2] else -1.0
    return way / np.linalg.norm(way)


def require_aligned(asked: Vector, moved: Vector) -> None:
    asked, moved = asked / np.linalg.norm(asked), moved / np.linalg.norm(moved)
    if asked @ moved < _ALIGNED:
        raise HoneError(
            f"the arm was sent along {asked.round(1).tolist()} and went along "
            f"{moved.round(1).tolist()}. Check that robot.frame is the frame of its commands too"
        )


def _far(start: Vector, end: Vector) -> float:
    return float(np.linalg.norm((end - start)[:3]))
