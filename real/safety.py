"""Who may move the arm, and when it must hold. It knows neither torch nor ROS.

This does not replace a hardware stop. Every time here is of the monotonic clock.
"""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal

import numpy as np

from real.motion import Motion
from real.robot import Robot
from real.senses import Feed
from real.space import Vector
from real.teleop import REQUESTS, WORDS, Device, Hand, Leader, Stick

State = Literal["disarmed", "armed", "stopped", "recovering"]
Control = Literal["nobody", "policy", "operator", "aligning"]
GRACE = 0.06
"""Seconds past the end of its step, after which a policy counts as silent."""
_RECOVERY = 1.0, 10.0
"""Seconds: the least that a recovery takes, and the most."""
_LAST_WORDS = 0.1
"""Seconds for which a hold is still sent once the arm is no longer armed, in case one is lost."""


@dataclass(frozen=True)
class Order:
    """For the driver."""

    target: Vector
    """A pose, or joints."""
    twist: Vector
    opening: float | None


@dataclass(frozen=True)
class Status:
    guard: str = ""
    """Differs after a restart."""
    state: State = "disarmed"
    reason: str = ""
    """For that state."""
    holds: list[str] = field(default_factory=list)
    control: Control = "nobody"
    step: str = ""
    """The name of the last action."""
    executed: list[float] = field(default_factory=list)
    """What that step comes to, after takeovers and limits."""
    taken_over: bool = False
    """For most of that step."""
    spoiled: str = ""
    """Why the arm was held during it, if it was."""
    said: dict[str, int] = field(default_factory=dict)
    """How often the operator has said each word."""
    gaps: list[float] = field(default_factory=list)
    """From a leader's joints and gripper to the robot's, while it is lined up."""
    dry_run: bool = False
    idle: bool = False
    """Whether that step has only waited for the operator, to line up or to push again."""
    upsets: int = 0
    """How often it has been held or disarmed, so that none is missed between two looks."""
    stops: int = 0
    """The same for stops."""
    advice: str = ""
    """What the operator should do about the state, if it takes more than a press of Arm."""


class Guard:
    def __init__(self, robot: Robot, device: Device | None, feeds: Mapping[str, Feed]) -> None:
        """`feeds` are by the names of `robot.sensors`, and the device's is "teleop"."""
        self._robot, self._device, self._feeds = robot, device, feeds
        self._motion, self._name = Motion(robot), uuid.uuid4().hex[:8]
        self.state: State = "disarmed"
        self.control: Control = "nobody"
        self.objections: list[str] = []
        """Further reasons to hold, which only the node can know."""
        self.calls: list[Literal["prepare", "recover"]] = []
        """For the node to take, and to send to the driver."""
        self._reason, self._since, self._recoveries = "not armed yet", -inf, 0
        self._recovering, self._upsets, self._stops = -inf, 0, 0
        self._free = self._engaged = self._active = False
        """Whether it may move; whether the operator had it last; whether this step has asked to."""
        self._left_at = 1.0
        """The gripper's opening when it was last armed."""
        self._holds: list[str] = []
        self._said = dict.fromkeys(WORDS, 0)
        self._hand: Hand | None = None
        self._claimed, self._lined_up, self._pushed = False, False, -inf
        self._actor = self._step = self._spoiled = ""
        self._action: Vector | None = None
        self._opening: float | None = None
        self._taken, self._last = 0.0, -inf

    def ask(self, request: str, now: float) -> str:
        """One of REQUESTS or WORDS. Returns why it is refused, if it is."""
        if request in WORDS:
            self._said[request] += 1
        elif request == "stop":
            self._become("stopped", "the operator stopped it", now)
        elif request == "arm":
            return self._arm(now)
        elif request == "disarm" and self.state != "stopped":
            self._become("disarmed", "the operator disarmed it", now)
        elif request == "release" and self.state == "stopped":
            self.calls.append("recover")
            self._become("disarmed", "the stop was released", now)
        elif request == "take_over" and not self._device:
            return "There is no device to take over with. Start with a teleop=."
        elif request in ("take_over", "hand_back"):
            self._claimed = request == "take_over"
        return ""

    def handle(self, hand: Hand, now: float) -> None:
        """Every message of the device. A button that is found down has not been pressed."""
        before, self._hand = self._hand, hand
        pressed = hand.down - before.down if before else hand.down & {"stop"}
        for request in sorted(pressed & {*REQUESTS, *WORDS}, key=lambda own: own == "stop"):
            if refusal := self.ask(request, now):
                self._reason = self._reason if self.state == "stopped" else refusal

    def act(self, name: str, names: Sequence[str], values: Vector, late: bool, now: float) -> None:
        """A policy's action begins a step. Its `name` is ACTOR/NUMBER."""
        actor = name.partition("/")[0]
        if self._actor not in ("", actor) and self.state in ("armed", "recovering"):
            self._become("disarmed", "another program has begun to send actions", now)
        self._actor, self._step, self._spoiled, self._taken = actor, name, "", 0.0
        self._action, self._active, wanted = None, False, self._robot.action_names
        if tuple(names) != wanted or len(values) != len(wanted):
            self._spoiled = f"the action has {list(names)}, and this robot takes {list(wanted)}"
        elif not np.isfinite(values).all():
            self._spoiled = "the action is not finite"
        elif late:
            self._spoiled = "the action is old, or stamped by another clock"
        else:
            self._action = values
        if (measured := self._measured()) is not None:
            self._motion.begin(measured, now)

    def update(self, now: float) -> Order | None:
        """Once for each command. With None, nothing is to be sent."""
        seconds, self._last = min(now - self._last, 2 / self._robot.command.hz), now
        self._check(now)
        motion, measured = self._motion, self._measured()
        if self.state != "armed" or self._holds or measured is None:
            return self._hold(now)
        self._free, self.control = True, self._controller(measured, now)
        self._engaged = self.control in ("operator", "aligning")
        self._active |= self.control != "aligning" and self._pushed in (-inf, now)
        if self.control == "operator":
            self._follow_operator(measured, now)
        elif self.control == "policy":
            self._follow_policy(now)
        else:
            motion.hold()
        self._taken += seconds * self._engaged
        motion.advance(measured, now, seconds)
        return self._order(measured if self.control in ("operator", "policy") else None)

    def status(self) -> Status:
        motion, hand, measured = self._motion, self._hand, self._measured()
        grip = [self._grip() if self._opening is None else self._opening]
        helped = self.control in ("operator", "aligning")
        to_come = helped * min(max(motion.until - self._last, 0.0), motion.period)
        gaps = []
        if self.control == "aligning" and hand and hand.joints is not None and measured is not None:
            gaps = (measured - hand.joints).tolist()
            gaps += [] if hand.opening is None else [self._grip() - hand.opening]
        return Status(
            self._name,
            self.state,
            self._reason,
            self._holds,
            self.control,
            self._step,
            motion.executed.tolist() + grip * bool(self._robot.gripper),
            self._taken + to_come > motion.period / 2,
            self._spoiled,
            dict(self._said),
            gaps,
            idle=helped and not self._active,
            upsets=self._upsets,
            stops=self._stops,
        )

    def _hold(self, now: float) -> Order | None:
        """A target is sent only where the arm is known to be near. A driver that has just come
        back, with its arm elsewhere, would leap to it."""
        motion, at = self._motion, self._fresh(now)
        self._upsets += self._free
        self._spoiled = self._spoiled or "; ".join(self._holds) or self._reason
        self.control, self._action, self._free, self._lined_up = "nobody", None, False, False
        motion.hold()
        if at is not None:
            motion.advance(at, now, 0.0)
        near = at is not None and motion.near(at, 1.001)
        sends = self.state == "armed" or now - self._since < _LAST_WORDS
        return (
            self._order(None) if sends and (near or self._robot.command.kind == "twist") else None
        )

    def _arm(self, now: float) -> str:
        if self.state == "armed":
            return ""
        if self.state == "stopped":
            return f"It is stopped: {self._reason}. Release the stop first."
        problems = [*self._troubles(now), self._danger(), "let go of the stick" * self._pushing()]
        if problem := next(filter(None, problems), ""):
            return f"It cannot be armed: {problem}."
        self._recoveries, self._actor = self._robot.limits.recoveries, ""
        if abs(self._grip() - self._left_at) > 0.1:  # It must not close again on what was freed.
            self._opening = None
        self.calls.append("prepare")
        self._become("armed", "", now)
        return ""

    def _become(self, state: State, reason: str, now: float) -> None:
        """Leaving "armed" takes the spring out: the target becomes where the arm is."""
        was, self.state, self._reason = self.state, state, reason
        self._stops += state in ("stopped", "recovering") and was != state
        self._left_at = self._grip() if was == "armed" else self._left_at
        if "armed" in (was, state) or "recovering" in (was, state):
            self._since = now if was == "armed" else -inf
            self._recovering = now
            self._claimed, self._engaged, self._action, self._pushed = False, False, None, -inf
            if (measured := self._fresh(now)) is not None:
                self._motion.rest(measured)

    def _check(self, now: float) -> None:
        self._holds = self._troubles(now)
        if self._device and (lost := self._feeds["teleop"].trouble(now)):
            self._hand = None
            if self.state == "armed" and self._engaged:
                self._become("disarmed", f"in a takeover, {lost}", now)  # Not back to the policy.
        held = self.state == "armed" and not self._free
        if held and (at := self._fresh(now)) is not None and not self._motion.near(at, 2):
            self._become("disarmed", "the arm has moved while it was held", now)
        if self.state == "armed" and (danger := self._danger()):
            self._recoveries -= 1
            self.calls += ["recover"] * (self._recoveries >= 0)
            self._become("recovering" if self._recoveries >= 0 else "stopped", danger, now)
        elif self.state == "recovering" and now - self._recovering > _RECOVERY[0]:
            if not (self._holds or self._danger()):
                self.calls.append("prepare")
                self._become("armed", "", now)
            elif now - self._recovering > _RECOVERY[1]:
                self._become("stopped", f"it did not recover: {self._reason}", now)

    def _troubles(self, now: float) -> list[str]:
        return [
            *filter(None, (feed.trouble(now) for feed in self._feeds.values())),
            *self.objections,
        ]

    def _danger(self) -> str:
        limits, space = self._robot.limits, self._motion.space
        if self._value("fault"):
            return "the robot reports a fault"
        if (wrench := self._value("wrench")) is not None:
            force, torque = np.linalg.norm(wrench.reshape(2, 3), axis=1)
            if force > (limits.force or inf) or torque > (limits.torque or inf):
                return f"the load is {force:.0f} N and {torque:.1f} N m, beyond the limit"
        at = self._measured()
        if at is not None and (np.abs(at - space.inside(at)) > space.lead).any():
            return f"the arm is at {at.round(2).tolist()}, outside its limits; move it in by hand"
        return ""

    def _controller(self, measured: Vector, now: float) -> Control:
        hand, device = self._hand, self._device
        if isinstance(device, Leader) and hand and hand.joints is not None and self._claimed:
            near = np.abs(hand.joints - measured).max() <= device.tolerance
            grip = hand.opening is None or abs(hand.opening - self._grip()) <= device.grip_tolerance
            self._lined_up = self._lined_up or bool(near and grip)
            return "operator" if self._lined_up else "aligning"
        self._lined_up = False
        if isinstance(device, Stick) and hand:
            held = self._claimed or "hold" in hand.down
            pushed = self._pushing() or hand.opening is not None
            self._pushed = -inf if held else now if pushed else self._pushed
            if held or now - self._pushed <= device.linger:
                return "operator"
        speaking = self._action is not None and now < self._motion.until + GRACE
        return "policy" if speaking else "nobody"

    def _pushing(self) -> bool:
        hand, device = self._hand, self._device
        if not (isinstance(device, Stick) and hand and hand.stick is not None):
            return False
        return bool(np.abs(hand.stick).max() > device.deadzone)

    def _follow_operator(self, measured: Vector, now: float) -> None:
        motion, hand = self._motion, self._hand
        assert hand
        if now > motion.until + (GRACE if self._action is not None else 0):
            self._action = None  # With no policy to count steps, it counts its own.
            motion.begin(measured, now)
        if hand.stick is not None:
            motion.steer(hand.stick * motion.space.step, now)
        elif hand.joints is not None:
            motion.aim(hand.joints)
        self._grasp(hand.opening)

    def _follow_policy(self, now: float) -> None:
        motion, action = self._motion, self._action
        assert action is not None
        free = motion.space.free
        if self._robot.cartesian:
            whole = np.zeros(len(free))
            whole[free] = action[: free.sum()]
            motion.steer(whole, now)
        else:
            motion.aim(action[: len(free)])
        self._grasp(action[-1])

    def _grasp(self, opening: float | None) -> None:
        if (gripper := self._robot.gripper) and opening is not None:
            opening = min(max(float(opening), 0.0), 1.0)
            self._opening = float(round(opening)) if gripper.binary else opening

    def _order(self, measured: Vector | None) -> Order:
        motion, gripper = self._motion, self._robot.gripper
        moves = measured is not None and self._robot.command.kind == "twist"
        twist = motion.twist(measured) if moves else np.zeros(6)  # type: ignore[arg-type]
        if gripper and not gripper.command and self._opening is None:
            self._opening = self._grip()
        return Order(motion.space.target(motion.reference), twist, self._opening)

    def _measured(self) -> Vector | None:
        value = self._value("pose" if self._robot.cartesian else "joints")
        return None if value is None else self._motion.space.point(value)

    def _fresh(self, now: float) -> Vector | None:
        stale = self._feeds["pose" if self._robot.cartesian else "joints"].trouble(now)
        return None if stale else self._measured()

    def _grip(self) -> float:
        return min(max(float(self._value("gripper") or 0.0), 0.0), 1.0)

    def _value(self, name: str) -> Vector | None:
        return self._feeds[name].value if name in self._feeds else None
