"""Who may move the arm, and when it must hold. It knows neither torch nor ROS.

This does not replace a hardware stop. Every time here is of the monotonic clock.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from math import inf

import numpy as np

from real.geometry import Vector
from real.robot import Robot
from real.safety.command_limiter import CommandLimiter
from real.safety.driver_client import DriverClient
from real.safety.first_run import FirstRunCheck
from real.safety.intervention import InterventionMonitor
from real.safety.procedures import ProcedureContext
from real.safety.readings import Readings
from real.safety.recovery import recover
from real.safety.stall_monitor import StallMonitor
from real.safety.startup import Startup
from real.safety.status import Control, State, Status
from real.safety.transport import DriverCommand, Steps
from real.sensor_feed import SensorFeed
from real.teleop import ARMING, EPISODE_BUTTONS, REQUESTS, TeleopDevice, TeleopInput
from vla.errors import HoneError

GRACE = 0.06
"""Seconds past the end of its step, after which a policy counts as silent."""
_SQUEEZE = 0.03
_LAST_WORDS = 0.1
"""Seconds for which a hold is still sent once the arm is no longer armed, in case one is lost."""


class SafetyController:
    def __init__(
        self,
        robot: Robot,
        device: TeleopDevice | None,
        feeds: Mapping[str, SensorFeed],
        driver: DriverClient | None = None,
        first_run: FirstRunCheck | None = None,
    ) -> None:
        """`feeds` are by the names of `robot.sensors`, and the device's is "teleop". With no
        `driver` it is a dry run, whose arm is not expected to move."""
        self._robot, self._device, self._driver = robot, device, driver
        self._motion, self._name = CommandLimiter(robot), uuid.uuid4().hex[:8]
        self._read = Readings(robot, self._motion.space, feeds, driver)
        self._operator = InterventionMonitor(device, feeds.get("teleop"))
        self._following = StallMonitor(self._motion.space, joints=not robot.cartesian)
        self._arm = ProcedureContext(robot, self._motion, driver)
        self._startup = Startup(self._arm, first_run)
        self._recovery: Steps | None = None
        self.state: State = "disarmed"
        self.control: Control = "nobody"
        self._reason, self._since, self._recoveries = "not armed yet", -inf, 0
        self._upsets, self._stops, self._latched = 0, 0, False
        self._free = self._engaged = self._active = False
        """Whether it may move; whether the operator had it last; whether this step has asked to."""
        self._commanded = self._lost = False
        """Whether the driver has the reference; whether it has been away since it was sent one."""
        self._left_at: float | None = None
        """The gripper's opening when it was last armed."""
        self._grasped_at: Vector | None = None
        self._holds: list[str] = []
        self._said = dict.fromkeys(EPISODE_BUTTONS, 0)
        self._actor = self._step = self._spoiled = ""
        self._action: Vector | None = None
        self._taken, self._last = 0.0, -inf

    def ask(self, request: str, now: float) -> str:
        """One of REQUESTS or WORDS. Returns why it is refused, if it is."""
        if request in EPISODE_BUTTONS:
            self._said[request] += 1
        elif request == "stop":
            self._stop("the operator stopped it", now)
        elif request == "arm":
            return self._try_arming(now)
        elif request == "disarm" and self.state != "stopped":
            self._become("disarmed", "the operator disarmed it", now)
        elif request == "release" and self.state == "stopped":
            self._recover(now, unattended=False)
        elif request == "take_over" and not self._device:
            return "There is no device to take over with. Start with a teleop=."
        elif request == "take_over":
            self._operator.claimed = True
        elif request == "hand_back":
            self._operator.end()
        return ""

    def answer(self, text: str) -> str:
        """To the first-run check's question. Returns why it is refused, if it is."""
        return self._arm.hear(text)

    def handle(
        self, hand: TeleopInput, now: float, may_arm: Callable[[], bool] = lambda: True
    ) -> None:
        """Every message of the device."""
        pressed = self._operator.hear(hand) & {*REQUESTS, *EPISODE_BUTTONS}
        for request in sorted(pressed, key=lambda own: own == "stop"):
            if request in ARMING and not may_arm():
                refusal = "this device may arm once you have armed from the console or hone request"
            else:
                refusal = self.ask(request, now)
            if refusal and self.state == "disarmed":
                self._reason = refusal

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
        if (measured := self._read.at) is not None and not self._startup.busy:
            self._motion.begin(measured, now)

    def update(self, now: float) -> DriverCommand | None:
        """Once for each command. Returns what the driver was sent, if anything."""
        arm, driver = self._arm, self._driver
        seconds, self._last = min(now - self._last, 2 / self._robot.command.hz), now
        arm.now, arm.load, arm.grip = now, self._read.load, self._read.grip
        self._motion.space.open(arm.grip)
        if (measured := self._read.at) is not None:
            arm.at = measured
            self._motion.observe(measured, seconds)
        if driver:
            driver.poll(arm.grip, now)
        self._check(now)
        if self.state != "armed" or self._holds or measured is None:
            self._startup.interrupt()
            order = self._hold(now)
        elif self._startup.busy:
            order = self._start_up(now, seconds)
        else:
            order = self._drive(measured, now, seconds)
        if order and driver:
            driver.send(order)
        self._commanded |= order is not None
        return order

    def status(self) -> Status:
        motion, hand, arm = self._motion, self._operator.hand, self._arm
        grip = [arm.grip if arm.opening is None else arm.opening]
        helped = self.control in ("operator", "aligning")
        to_come = helped * min(max(motion.until - self._last, 0.0), motion.period)
        gaps = []
        if self.control == "aligning" and hand and hand.joints is not None:
            gaps = (arm.at - hand.joints).tolist()
            gaps += [] if hand.opening is None else [arm.grip - hand.opening]
        holding, at = self._holding(), self._grasped_at
        grasped = motion.space.fingertips(at) if holding and at is not None else None
        return Status(
            self._name,
            self.state,
            self._reason,
            self._holds or [self._startup.doing] * self._startup.busy,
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
            advice=self._advice(),
            question=arm.question,
            choices=arm.choices,
            load=round(arm.load, 3),
            holding=holding,
            grasp_height=None if grasped is None else round(float(grasped[2]), 4),
        )

    def _drive(self, measured: Vector, now: float, seconds: float) -> DriverCommand:
        motion, operator = self._motion, self._operator
        speaking = self._action is not None and now < motion.until + GRACE
        self._free = self._arm.moves = True
        self.control = operator.control(measured, self._arm.grip, now) or (
            "policy" if speaking else "nobody"
        )
        self._engaged = self.control in ("operator", "aligning")
        self._active |= self.control != "aligning" and operator.pushed in (-inf, now)
        if self.control == "operator":
            self._follow_operator(measured, now)
        elif self.control == "policy":
            self._follow_policy(now)
        else:
            motion.hold()
        self._taken += seconds * self._engaged
        motion.advance(measured, now, seconds)
        self._arm.leave_trail()
        return self._order(measured if self.control in ("operator", "policy") else None)

    def _start_up(self, now: float, seconds: float) -> DriverCommand | None:
        arm, self._action = self._arm, None
        try:
            self._startup.advance()
        except HoneError as error:
            self._stop(str(error), now)
            return self._hold(now)
        self._spoiled = self._spoiled or self._startup.doing
        if not arm.moves:
            return None
        self._motion.advance(arm.at, now, seconds)
        return self._order(arm.at)

    def _hold(self, now: float) -> DriverCommand | None:
        """A target is sent only where the arm is known to be near. A driver that has just come
        back, with its arm elsewhere, would leap to it."""
        motion, at = self._motion, self._read.fresh(now)
        self._upsets += self._free
        self._spoiled = self._spoiled or "; ".join(self._holds) or self._reason
        self.control, self._action, self._free = "nobody", None, False
        self._operator.lined_up = False
        self._following.forget()
        motion.hold()
        sends = self._arm.moves and (self.state == "armed" or now - self._since < _LAST_WORDS)
        if self.state != "armed" and at is not None and self._lost and not motion.near(at, 0.5):
            motion.rest(at)  # In place of the target that its controller may have kept.
            self._since, sends = now, True
        if at is not None and sends:
            motion.advance(at, now, 0.0)
        near = at is not None and motion.near(at, 1.001)
        twists = self._robot.command.kind == "twist"
        sends |= twists and self.state == "armed"
        return self._order(None) if sends and (near or twists) else None

    def _try_arming(self, now: float) -> str:
        if self.state == "armed":
            return ""
        if self.state == "stopped":
            return f"It is stopped: {self._reason}. Release the stop first."
        if self.state == "recovering":
            return "It is still recovering."
        problems = [
            self._read.not_running(),
            *self._read.problems(now),
            self._operator.problem(now),
            self._read.outside(),
            "" if self._startup.can_relieve else self._read.overload(1),
            "let go of the stick" * self._operator.pushing,
        ]
        if problem := next(filter(None, problems), ""):
            return f"It cannot be armed: {problem}."
        self._recoveries, self._actor = self._robot.limits.recoveries, ""
        if self._left_at is not None and abs(self._read.grip - self._left_at) > 0.1:
            self._arm.opening = None  # It must not close again on what was freed.
        self._become("armed", "", now)
        return ""

    def _stop(self, reason: str, now: float, *, failure: bool = True) -> None:
        """A stop that is no `failure` only spoils its episode."""
        self._stops += failure and self.state != "stopped"
        self._become("stopped", reason, now)

    def _become(
        self, state: State, reason: str, now: float, *, release_spring: bool = True
    ) -> None:
        """Leaving "armed" takes the spring out: the target becomes where the arm is."""
        was, self.state, self._reason, self._latched = self.state, state, reason, True
        self._recovery = None
        if "armed" not in (was, state):
            return
        self._left_at = self._read.grip if was == "armed" else self._left_at
        self._since = now if was == "armed" else -inf
        self._engaged, self._action = False, None
        self._operator.end()
        self._following.forget()
        if (measured := self._read.fresh(now)) is not None and release_spring:
            self._motion.rest(measured, loaded=self._commanded)
        self._startup.begin() if state == "armed" else self._startup.cancel()

    def _check(self, now: float) -> None:
        lost, driver = self._operator.problem(now), self._driver
        halts = driver.halts() if driver and self.state == "armed" else []
        self._holds = [*self._read.problems(now), *filter(None, [lost]), *halts]
        away = self._read.fresh(now) is None or bool(driver and driver.inactive)
        self._lost = bool(driver and driver.buffered and (away or self._was_lost(now)))
        self._commanded &= self.state == "armed" or not away  # Its controller starts anew.
        if self.state == "armed" and lost and self._engaged:
            self._become("disarmed", f"in an intervention, {lost}", now)  # Not back to the policy.
        if self.state == "armed":
            self._check_armed(now)
        elif self._recovery:
            try:
                next(self._recovery, None)
            except HoneError as error:
                self._become("stopped", f"it did not recover: {error}", now)
        elif self.state == "disarmed" and (stop := self._read.not_running()):
            self._become("stopped", stop, now)
            self._latched = False  # Nothing was moving, so it may end as it began.
        elif not (self._latched or self._read.not_running()) and self.state == "stopped":
            self._become("disarmed", "the robot is running again", now)

    def _was_lost(self, now: float) -> bool:
        """It stays so until the driver has been sent where the arm is now."""
        at = self._read.fresh(now)
        return self._lost and at is not None and not self._motion.near(at, 0.5)

    def _check_armed(self, now: float) -> None:
        arm, motion, driver, at = self._arm, self._motion, self._driver, self._read.fresh(now)
        danger = self._read.overload(self._startup.allowed_load) or self._read.outside()
        moved = at is not None and not self._free and not motion.near(at, 2)
        if motion.runs_away or (arm.proving and danger):
            self._halt(danger or "the arm moved away from its target by itself", now)
        elif own := self._read.fault() or danger:
            self._recoveries -= 1
            self._stop(own, now)
            if self._recoveries >= 0:
                self._recover(now, unattended=True)
        elif driver and (inactive := driver.controller_stop()):
            self._stop(inactive, now, failure=False)
        elif moved:
            self._become("disarmed", "the arm has moved while it was held", now)
        elif driver and driver.gripper and (problem := driver.gripper.problem):
            driver.gripper.problem, arm.opening = "", None
            self._become("disarmed", problem, now)
        elif self._stalled(at, now):
            self._become("disarmed", "the arm does not follow its commands", now)

    def _stalled(self, at: Vector | None, now: float) -> bool:
        if at is None or not (self._driver and self._free):
            return False
        return self._following.stalled(self._motion.reference, at, self._read.wrench, now)

    def _halt(self, reason: str, now: float) -> None:
        """A controller that moves another point than the one that is read would go on for any
        target that is made from a reading. So it is sent no other, and is deactivated."""
        poses = self._robot.command.kind == "pose"
        self._stops += 1
        self._become("stopped", reason, now, release_spring=not poses)
        if poses and self._driver:
            self._arm.moves = self._commanded = False
            self._driver.deactivate()

    def _recover(self, now: float, *, unattended: bool) -> None:
        driver = self._driver
        blind = driver and not driver.observable and self._robot.recover
        if not (unattended or blind or self._read.not_running()):
            return self._become("disarmed", "the stop was released", now)
        self._become("recovering", self._reason, now)
        self._recovery = self._recovering(unattended=unattended)
        return None

    def _recovering(self, *, unattended: bool) -> Steps:
        yield from recover(self._arm, self._read, unattended=unattended)
        if unattended:
            self._become("armed", "", self._last)
        else:
            self._become("disarmed", "the stop was released", self._last)

    def _advice(self) -> str:
        if self._arm.question:
            return self._arm.question
        if self.state == "recovering":
            return "The robot is being recovered. Stand clear."
        if self.state == "stopped" and self._read.not_running():
            return "Free the arm, and press Release. That recovers the robot."
        if self.state != "armed" and self._arm.load > 1:
            if self._arm.can_retrace:
                return "Release the stop and arm it. The arm then backs off the way that it came."
            return "If the tool touches something, free it with the robot's own controls."
        if self.control == "operator" and self._operator.unsure(self._last):
            return "To give the arm back, touch the stick lightly or press Hand back."
        return ""

    def _follow_operator(self, measured: Vector, now: float) -> None:
        motion, hand = self._motion, self._operator.hand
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
        arm = self._arm
        if (gripper := self._robot.gripper) and opening is not None:
            opening = min(max(float(opening), 0.0), 1.0)
            self._grasped_at = self._grasped_at if self._holding() else arm.at
            arm.opening = float(round(opening)) if gripper.binary else opening

    def _holding(self) -> bool:
        """Its fingers are further apart than they were told to be."""
        arm = self._arm
        if arm.opening is None:
            return bool(self._robot.gripper and _SQUEEZE < arm.grip < 0.9)
        return arm.grip > arm.opening + _SQUEEZE

    def _order(self, measured: Vector | None) -> DriverCommand:
        arm, motion, gripper = self._arm, self._motion, self._robot.gripper
        twist = np.zeros(6)
        if measured is not None and self._robot.command.kind == "twist":
            twist = motion.twist(measured) if arm.twist is None else arm.twist
        if gripper and not gripper.calls and arm.opening is None:
            squeezes = self._holding() and self._left_at is None  # As the last node may have.
            arm.opening = max(arm.grip - 3 * _SQUEEZE * squeezes, 0.0)
        opening = arm.opening if self.state == "armed" or not (gripper and gripper.calls) else None
        return DriverCommand(motion.space.target(motion.reference), twist, opening)
