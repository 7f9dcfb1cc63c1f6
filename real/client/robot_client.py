"""The actor's side of the safety node: steps on time, waiting for the operator, and resets."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from algos.tracking import signals
from algos.tracking.progress import say
from real.client.adapter import RobotAdapter
from real.client.homing import Homing
from real.client.link import Interrupted, RobotLink
from real.geometry import Vector
from real.robot_setup import RobotSetup
from real.safety.status import Status
from real.task import AWAITING_OPERATOR, OPERATOR_HAS_CONTROL
from vla.data.start import Start
from vla.errors import HoneError, UnreachableError

_LEAD = 0.3
"""The most of a step by which the policy looks before its tick."""
_ANSWER, _GLANCE = 0.2, 0.02
"""Seconds: for the safety node to take an action up, and between looks while waiting."""
_STAND_BY = 0.3


@dataclass(frozen=True)
class StepResult:
    """What came of one step."""

    status: Status
    sensed: dict[str, Any]
    late: float
    """Seconds from when the step was due until its action was sent."""


class RobotClient:
    def __init__(
        self,
        setup: RobotSetup,
        adapter: RobotAdapter,
        link: RobotLink,
        patience: float | None,
        check: Callable[[], None],
    ) -> None:
        """It waits for the operator for `patience` seconds, or for ever. `check` may raise."""
        self._setup, self._adapter, self._link, self._check = setup, adapter, link, check
        self._patience, self._period = patience, 1 / setup.robot.control_hz
        self._name, self._count = uuid.uuid4().hex[:8], 0
        self._due: float | None = None
        self._thinking, self._woke = deque([0.0], maxlen=64), 0.0
        self.closed, self._printed = False, ""
        self.on_wait: Callable[[str], None] = lambda why: None
        """It is told what is being waited for."""
        self.on_poll: Callable[[], None] = lambda: None
        """It is called at every step and every turn of a wait, to take in the operator's words."""
        self.awaits_reset, self._standing_by = False, -np.inf
        """Whether a press of Reset is waited for."""
        self.homing = Homing(setup, adapter, self)

    def step(self, action: Vector) -> StepResult:
        """Send `action` on its tick. It returns in time for the next to be worked out."""
        link, name = self._link, self._next_name()
        self._alive()
        if self._due is not None:
            self._thinking.append(link.time() - self._woke)
            self._sleep(self._woke, self._due)
        while time.monotonic() < self._standing_by:
            self._due = None
            self._alive()
            time.sleep(_GLANCE)
        now = link.time()
        link.act(name, action.tolist())
        late = 0.0 if self._due is None else now - self._due
        # A step that is a little late is cut short. After one that is very late, time begins anew.
        self._due = now + self._period - (late if 0 <= late < self._period / 2 else 0)
        usual = sorted(self._thinking)[-len(self._thinking) // 8]
        self._sleep(now, self._due - min(usual, _LEAD * self._period))
        self._woke = link.time()
        deadline = time.monotonic() + _ANSWER
        while not ((status := link.status()) and status.step == name):
            if time.monotonic() > deadline:
                raise Interrupted("the safety node does not answer")
            time.sleep(0.002)
        return StepResult(status, self.sense(), late)

    def reset_schedule(self) -> None:
        """The next step is due whenever it is sent."""
        self._due = None

    def request_pause(self) -> None:
        """Send no action for a moment, which holds the arm. Any thread may ask, again and again."""
        self._standing_by = time.monotonic() + _STAND_BY

    def wait_for_readings(self) -> dict[str, Any]:
        """`sense`, once every sensor is heard."""
        problems = [""]
        for _ in self._while(lambda: problems[0]):
            try:
                return self.sense()
            except Interrupted as error:
                problems[0] = str(error)
        raise AssertionError

    def sense(self) -> dict[str, Any]:
        try:
            return self._link.sense()
        except HoneError as error:
            raise Interrupted(str(error)) from error

    def reset(self, start: Start, *, teleoperated: bool) -> tuple[Status, dict[str, Any]]:
        """Take the arm home and have the scene laid out, however many tries that takes.

        An episode that is played `by_hand` begins when the operator has control.
        """
        for _ in self._while(lambda: "the reset keeps being interrupted", quietly=True):
            with suppress(Interrupted):
                self.wait_until_ready()
                self.homing.go_home(start)
                home, stops = (
                    self._adapter.position(self.sense()),
                    self.wait_until_ready(driven=teleoperated).stops,
                )
                self._lay_out(start)
                status, self._due = self.wait_until_ready(driven=teleoperated), None
                moved = (
                    np.abs(self._adapter.position(self.sense()) - home) > self._adapter.space.lead
                )
                if status.stops != stops or moved.any():
                    continue
                for _ in self._while(lambda: AWAITING_OPERATOR) if teleoperated else ():
                    if (status := self._link.status() or status).control == "operator":
                        break
                return status, self.sense()
        raise AssertionError

    def wait_until_ready(self, *, driven: bool = False) -> Status:
        """Wait until the arm may move. Unless it is `driven`, the operator must not have it."""
        for _ in self._while(lambda: self._obstacle(driven)):
            if not self._obstacle(driven) and (status := self._link.status()):
                return status
        raise AssertionError

    def _obstacle(self, driven: bool) -> str:
        if not (status := self._link.status()):
            return "the safety node is silent"
        if status.dry_run != self._setup.dry_run:
            raise HoneError(
                "Of this job and the safety node, one has dry_run=true. Give it to both."
            )
        if status.holds:
            return status.holds[0]
        if status.state != "armed":
            return f"the robot is {status.state} ({status.reason})"
        try:
            self.sense()
        except Interrupted as error:
            return str(error)
        return (
            OPERATOR_HAS_CONTROL
            if status.control in ("operator", "aligning") and not driven
            else ""
        )

    def _lay_out(self, start: Start) -> None:
        scene = self._setup.robot.reset.scene
        if scene == "operator":
            self.wait_for_reset("lay out the scene, and press Reset")
        elif scene == "node":
            name = self._next_name()
            for _ in self._while(lambda: f"no node answers {self._setup.topic('scene')}"):
                if self._link.lay_out(name, start):
                    break
            time.sleep(
                max((c.max_age for c in self._setup.robot.active_cameras.values()), default=0)
            )

    def wait_for_reset(self, what: str) -> None:
        """Wait for the operator to press Reset."""
        began = Status()

        def pressed() -> bool:
            nonlocal began
            status = self._link.status() or began
            began = began if status.guard == began.guard else status
            return status.said.get("reset", 0) > began.said.get("reset", 0)

        self.wait(what, pressed, for_reset=True)

    def wait(self, what: str, done: Callable[[], bool], *, for_reset: bool) -> None:
        """Until `done`. With no `what`, it ends by itself, so nobody is called or waited for."""
        self.on_poll()
        self.awaits_reset = for_reset
        try:
            for _ in self._while(lambda: what):
                if done():
                    return self.on_poll()
        finally:
            self.awaits_reset = False

    def _while(self, why: Callable[[], str], *, quietly: bool = False) -> Iterator[None]:
        """Turns of a wait. Unless it is short, the operator is told `why`."""
        began, told, printed = time.monotonic(), "", -np.inf
        while True:
            self._alive()
            yield
            time.sleep(_GLANCE)
            waited, reason = time.monotonic() - began, why()
            if reason and reason != told and waited > 0.3 and not quietly:
                self.on_wait(told := reason)
                if waited - printed > 2 and reason != self._printed:
                    say(f"Waiting: {reason}.")
                    printed, self._printed = waited, reason
            if self._patience is not None and waited > self._patience and reason:
                raise UnreachableError(f"Nobody came in {self._patience:g} s, and {reason}.")

    def _sleep(self, since: float, until: float) -> None:
        give_up = time.monotonic() + 10 * self._period + 1
        while (now := self._link.time()) < until:
            if now < since or time.monotonic() > give_up:
                raise Interrupted("the clock has stopped, or been set back")
            time.sleep(0.001 if self._setup.robot.sim_time else until - now)
        if self._setup.robot.sim_time and now > max(until, since) + 10 * self._period:
            raise Interrupted("the clock has jumped")

    def _next_name(self) -> str:
        self._count += 1
        return f"{self._name}/{self._count}"

    def _alive(self) -> None:
        """A robot does not finish its episode before it heeds Ctrl-C."""
        if self.closed:
            raise UnreachableError("The robot has been let go.")
        signals.raise_if_stopped()
        self._check()
        self.on_poll()
