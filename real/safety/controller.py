"""The safety state machine: who may move the arm, and when it holds. It needs no torch or ROS.

Every command passes through its `CommandLimiter`. This does not replace a hardware stop. All times
are monotonic. `Status` defines the counters and flags that it reports.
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
from real.safety.gripper import GripperState
from real.safety.intervention import InterventionMonitor
from real.safety.procedures import ProcedureContext, recover
from real.safety.readings import Readings
from real.safety.stall_monitor import StallMonitor
from real.safety.startup import Startup
from real.safety.status import Control, State, Status
from real.safety.transport import DriverCommand, Steps
from real.sensor_feed import SensorFeed
from real.teleop import ARMING, EPISODE_BUTTONS, REQUESTS, TeleopDevice, TeleopInput
from vla.errors import HoneError

GRACE = 0.06
"""Seconds past the end of its step, after which the policy has timed out."""
_HOLD_SECONDS = 0.1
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
        self._limiter, self._id = CommandLimiter(robot), uuid.uuid4().hex[:8]
        self._readings = Readings(robot, self._limiter.space, feeds, driver)
        self._intervention = InterventionMonitor(device, feeds.get("teleop"))
        self._stall = StallMonitor(self._limiter.space, joints=not robot.cartesian)
        self._gripper = GripperState(robot.gripper)
        self._ctx = ProcedureContext(robot, self._limiter, driver, self._gripper)
        self._startup = Startup(self._ctx, first_run)
        self._recovery: Steps | None = None
        self.state: State = "disarmed"
        self.control: Control = "nobody"
        self._reason, self._since, self._recoveries = "not armed yet", -inf, 0
        self._upsets, self._stops, self._latched = 0, 0, False
        self._may_move = self._engaged = self._active = False
        """`_engaged`: the operator had control last. `_active`: this step has asked for motion."""
        self._commanded = self._lost = False
        """`_commanded`: the driver has the reference. `_lost`: it has been away since then."""
        self._holds: list[str] = []
        self._said = dict.fromkeys(EPISODE_BUTTONS, 0)
        self._actor = self._step = self._spoiled = ""
        self._action: Vector | None = None
        self._intervened_seconds, self._now = 0.0, -inf

    def on_request(self, request: str, now: float) -> str:
        """One of REQUESTS or EPISODE_BUTTONS. Returns why it is refused, if it is."""
        if request in EPISODE_BUTTONS:
            self._said[request] += 1
        elif request == "stop":
            self._stop("the operator stopped it", now)
        elif request == "arm":
            return self._try_arming(now)
        elif request == "disarm" and self.state != "stopped":
            self._set_state("disarmed", "the operator disarmed it", now)
        elif request == "release" and self.state == "stopped":
            self._recover(now, unattended=False)
        elif request == "take_over" and not self._device:
            return "There is no device to take over with. Start with a teleop=."
        elif request == "take_over":
            self._intervention.claimed = True
        elif request == "hand_back":
            self._intervention.end()
        return ""

    def on_answer(self, text: str) -> str:
        """An answer to the first-run check's question. Returns why it is refused, if it is."""
        return self._ctx.on_answer(text)

    def on_teleop(
        self, teleop: TeleopInput, now: float, may_arm: Callable[[], bool] = lambda: True
    ) -> None:
        """Call with every message of the teleoperation device."""
        pressed = self._intervention.update(teleop) & {*REQUESTS, *EPISODE_BUTTONS}
        for request in sorted(pressed, key=lambda name: name == "stop"):
            if request in ARMING and not may_arm():
                refusal = "this device may arm once you have armed from the console or hone request"
            else:
                refusal = self.on_request(request, now)
            if refusal and self.state == "disarmed":
                self._reason = refusal

    def on_action(
        self, name: str, names: Sequence[str], values: Vector, late: bool, now: float
    ) -> None:
        """A policy's action begins a step. Its `name` is ACTOR/NUMBER."""
        actor = name.partition("/")[0]
        if self._actor not in ("", actor) and self.state in ("armed", "recovering"):
            self._set_state("disarmed", "another program has begun to send actions", now)
        self._actor, self._step, self._spoiled, self._intervened_seconds = actor, name, "", 0.0
        self._action, self._active, wanted = None, False, self._robot.action_names
        if tuple(names) != wanted or len(values) != len(wanted):
            self._spoiled = f"the action has {list(names)}, and this robot takes {list(wanted)}"
        elif not np.isfinite(values).all():
            self._spoiled = "the action is not finite"
        elif late:
            self._spoiled = "the action is old, or stamped by another clock"
        else:
            self._action = values
        if (measured := self._readings.position) is not None and not self._startup.busy:
            self._limiter.begin_step(measured, now)

    def update(self, now: float) -> DriverCommand | None:
        """Call at the command rate. Returns what the driver was sent, if anything."""
        ctx, driver = self._ctx, self._driver
        seconds, self._now = min(now - self._now, 2 / self._robot.command.hz), now
        ctx.now, ctx.load = now, self._readings.load
        self._gripper.measured = self._readings.opening
        self._limiter.space.set_opening(self._gripper.measured)
        if (measured := self._readings.position) is not None:
            ctx.position = measured
            self._limiter.observe(measured, seconds)
        if driver:
            driver.poll(self._gripper.measured, now)
        self._check(now)
        if self.state != "armed" or self._holds or measured is None:
            self._startup.interrupt()
            command = self._hold(now)
        elif self._startup.busy:
            command = self._start_up(now, seconds)
        else:
            command = self._drive(measured, now, seconds)
        if command and driver:
            driver.send(command)
        self._commanded |= command is not None
        return command

    def status(self) -> Status:
        limiter, teleop, ctx = self._limiter, self._intervention.input, self._ctx
        intervening = self.control in ("operator", "aligning")
        remaining = intervening * min(max(limiter.step_end - self._now, 0.0), limiter.period)
        gaps = []
        if self.control == "aligning" and teleop and teleop.joints is not None:
            gaps = (ctx.position - teleop.joints).tolist()
            gaps += [] if teleop.opening is None else [self._gripper.measured - teleop.opening]
        holding, position = self._gripper.holding, self._gripper.grasped_at
        grasped = limiter.space.fingertips(position) if holding and position is not None else None
        return Status(
            self._id,
            self.state,
            self._reason,
            self._holds or [self._startup.activity] * self._startup.busy,
            self.control,
            self._step,
            limiter.executed.tolist() + self._gripper.executed,
            self._intervened_seconds + remaining > limiter.period / 2,
            self._spoiled,
            dict(self._said),
            gaps,
            idle=intervening and not self._active,
            upsets=self._upsets,
            stops=self._stops,
            advice=self._advice(),
            question=ctx.question,
            choices=ctx.choices,
            load=round(ctx.load, 3),
            holding=holding,
            grasp_height=None if grasped is None else round(float(grasped[2]), 4),
        )

    def _drive(self, measured: Vector, now: float, seconds: float) -> DriverCommand:
        limiter, intervention = self._limiter, self._intervention
        policy_active = self._action is not None and now < limiter.step_end + GRACE
        self._may_move = self._ctx.sends_commands = True
        self.control = intervention.control(measured, self._gripper.measured, now) or (
            "policy" if policy_active else "nobody"
        )
        self._engaged = self.control in ("operator", "aligning")
        self._active |= self.control != "aligning" and intervention.pushed in (-inf, now)
        if self.control == "operator":
            self._follow_operator(measured, now)
        elif self.control == "policy":
            self._follow_policy(now)
        else:
            limiter.hold()
        self._intervened_seconds += seconds * self._engaged
        limiter.advance(measured, now, seconds)
        self._ctx.record_trail()
        return self._command(measured if self.control in ("operator", "policy") else None)

    def _start_up(self, now: float, seconds: float) -> DriverCommand | None:
        ctx, self._action = self._ctx, None
        try:
            self._startup.advance()
        except HoneError as error:
            self._stop(str(error), now)
            return self._hold(now)
        self._spoiled = self._spoiled or self._startup.activity
        if not ctx.sends_commands:
            return None
        self._limiter.advance(ctx.position, now, seconds)
        return self._command(ctx.position)

    def _hold(self, now: float) -> DriverCommand | None:
        """A target is sent only where the arm is known to be near. A driver that has just come
        back, with its arm elsewhere, would leap to it."""
        limiter, measured = self._limiter, self._readings.fresh(now)
        self._upsets += self._may_move
        self._spoiled = self._spoiled or "; ".join(self._holds) or self._reason
        self.control, self._action, self._may_move = "nobody", None, False
        self._intervention.aligned = False
        self._stall.reset()
        limiter.hold()
        sends = self._ctx.sends_commands and (
            self.state == "armed" or now - self._since < _HOLD_SECONDS
        )
        if self.state != "armed" and measured is not None and self._was_lost(now):
            limiter.reset_to(measured)  # In place of the target that its controller may have kept.
            self._since, sends = now, True
        if measured is not None and sends:
            limiter.advance(measured, now, 0.0)
        near = measured is not None and limiter.near(measured, 1.001)
        twists = self._robot.command.kind == "twist"
        sends |= twists and self.state == "armed"
        return self._command(None) if sends and (near or twists) else None

    def _try_arming(self, now: float) -> str:
        if self.state == "armed":
            return ""
        if self.state == "stopped":
            return f"It is stopped: {self._reason}. Release the stop first."
        if self.state == "recovering":
            return "It is still recovering."
        problems = [
            self._readings.not_running(),
            *self._readings.problems(now),
            self._intervention.problem(now),
            self._readings.outside(),
            "" if self._startup.can_relieve else self._readings.overload(1),
            "let go of the stick" * self._intervention.pushing,
        ]
        if problem := next(filter(None, problems), ""):
            return f"It cannot be armed: {problem}."
        self._recoveries, self._actor = self._robot.limits.recoveries, ""
        self._gripper.rearm(self._readings.opening)
        self._set_state("armed", "", now)
        return ""

    def _stop(self, reason: str, now: float, *, failure: bool = True) -> None:
        """A stop that is not a `failure` invalidates its episode, and does not fail it."""
        self._stops += failure and self.state != "stopped"
        self._set_state("stopped", reason, now)

    def _set_state(
        self, state: State, reason: str, now: float, *, release_spring: bool = True
    ) -> None:
        """On leaving "armed", the target becomes the arm's position, which releases any force."""
        was, self.state, self._reason, self._latched = self.state, state, reason, True
        self._recovery = None
        if "armed" not in (was, state):
            return
        if was == "armed":
            self._gripper.when_disarmed = self._readings.opening
        self._since = now if was == "armed" else -inf
        self._engaged, self._action = False, None
        self._intervention.end()
        self._stall.reset()
        if (measured := self._readings.fresh(now)) is not None and release_spring:
            self._limiter.reset_to(measured, loaded=self._commanded)
        self._startup.begin() if state == "armed" else self._startup.cancel()

    def _check(self, now: float) -> None:
        lost, driver = self._intervention.problem(now), self._driver
        halts = driver.halts() if driver and self.state == "armed" else []
        self._holds = [*self._readings.problems(now), *filter(None, [lost]), *halts]
        away = self._readings.fresh(now) is None or bool(driver and driver.inactive)
        self._lost = bool(driver and driver.buffered and (away or self._was_lost(now)))
        self._commanded &= self.state == "armed" or not away  # Its controller starts anew.
        if self.state == "armed" and lost and self._engaged:
            self._set_state("disarmed", f"in an intervention, {lost}", now)  # Not to the policy.
        if self.state == "armed":
            self._check_armed(now)
        elif self._recovery:
            try:
                next(self._recovery, None)
            except HoneError as error:
                self._set_state("stopped", f"it did not recover: {error}", now)
        elif self.state == "disarmed" and (stop := self._readings.not_running()):
            self._set_state("stopped", stop, now)
            self._latched = False  # Nothing was moving, so it may end as it began.
        elif not (self._latched or self._readings.not_running()) and self.state == "stopped":
            self._set_state("disarmed", "the robot is running again", now)

    def _was_lost(self, now: float) -> bool:
        """It stays so until the driver has been sent where the arm is now."""
        position = self._readings.fresh(now)
        return self._lost and position is not None and not self._limiter.near(position, 0.5)

    def _check_armed(self, now: float) -> None:
        ctx, limiter, driver = self._ctx, self._limiter, self._driver
        position = self._readings.fresh(now)
        danger = self._readings.overload(self._startup.allowed_load) or self._readings.outside()
        moved = position is not None and not self._may_move and not limiter.near(position, 2)
        if limiter.runs_away or (ctx.frame_unverified and danger):
            self._halt(danger or "the arm moved away from its target by itself", now)
        elif fault := self._readings.fault() or danger:
            self._recoveries -= 1
            self._stop(fault, now)
            if self._recoveries >= 0:
                self._recover(now, unattended=True)
        elif driver and (inactive := driver.controller_stop()):
            self._stop(inactive, now, failure=False)
        elif moved:
            self._set_state("disarmed", "the arm has moved while it was held", now)
        elif driver and driver.gripper and (problem := driver.gripper.problem):
            driver.gripper.problem, self._gripper.target = "", None
            self._set_state("disarmed", problem, now)
        elif self._stalled(position, now):
            self._set_state("disarmed", "the arm does not follow its commands", now)

    def _stalled(self, position: Vector | None, now: float) -> bool:
        if position is None or not (self._driver and self._may_move):
            return False
        return self._stall.stalled(self._limiter.reference, position, self._readings.wrench, now)

    def _halt(self, reason: str, now: float) -> None:
        """A controller that moves another point than the one that is read would go on for any
        target that is made from a reading. So it is sent no other, and is deactivated."""
        poses = self._robot.command.kind == "pose"
        self._stops += 1
        self._set_state("stopped", reason, now, release_spring=not poses)
        if poses and self._driver:
            self._ctx.sends_commands = self._commanded = False
            self._driver.deactivate()

    def _recover(self, now: float, *, unattended: bool) -> None:
        driver = self._driver
        unobservable = driver and not driver.observable and self._robot.recover
        if not (unattended or unobservable or self._readings.not_running()):
            return self._set_state("disarmed", "the stop was released", now)
        self._set_state("recovering", self._reason, now)
        self._recovery = self._recovering(unattended=unattended)
        return None

    def _recovering(self, *, unattended: bool) -> Steps:
        yield from recover(self._ctx, self._readings, unattended=unattended)
        if unattended:
            self._set_state("armed", "", self._now)
        else:
            self._set_state("disarmed", "the stop was released", self._now)

    def _advice(self) -> str:
        if self._ctx.question:
            return self._ctx.question
        if self.state == "recovering":
            return "The robot is being recovered. Stand clear."
        if self.state == "stopped" and self._readings.not_running():
            return "Free the arm, and press Release. That recovers the robot."
        if self.state != "armed" and self._ctx.load > 1:
            if self._ctx.can_retrace:
                return "Release the stop and arm it. The arm then backs off the way that it came."
            return "If the tool touches something, free it with the robot's own controls."
        if self.control == "operator" and self._intervention.unsure(self._now):
            return "To give the arm back, touch the stick lightly or press Hand back."
        return ""

    def _follow_operator(self, measured: Vector, now: float) -> None:
        limiter, teleop = self._limiter, self._intervention.input
        assert teleop
        if now > limiter.step_end + (GRACE if self._action is not None else 0):
            self._action = None  # With no policy to count steps, it counts its own.
            limiter.begin_step(measured, now)
        if teleop.stick is not None:
            limiter.set_rate(teleop.stick * limiter.space.step, now)
        elif teleop.joints is not None:
            limiter.set_goal(teleop.joints)
        self._gripper.set_target(teleop.opening, self._ctx.position)

    def _follow_policy(self, now: float) -> None:
        limiter, action = self._limiter, self._action
        assert action is not None
        free = limiter.space.free
        if self._robot.cartesian:
            motion = np.zeros(len(free))
            motion[free] = action[: free.sum()]
            limiter.set_rate(motion, now)
        else:
            limiter.set_goal(action[: len(free)])
        self._gripper.set_target(action[-1], self._ctx.position)

    def _command(self, measured: Vector | None) -> DriverCommand:
        ctx, limiter = self._ctx, self._limiter
        twist = np.zeros(6)
        if measured is not None and self._robot.command.kind == "twist":
            twist = limiter.twist(measured) if ctx.twist is None else ctx.twist
        opening = self._gripper.command(armed=self.state == "armed")
        return DriverCommand(limiter.space.target(limiter.reference), twist, opening)
