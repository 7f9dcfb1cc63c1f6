"""The procedures between Arm and the first action, in their order."""

from collections.abc import Callable
from math import inf

from real.safety import first_run, procedures
from real.safety.first_run import FirstRunCheck
from real.safety.procedures import RELIEF, ProcedureContext
from real.safety.transport import Steps

Procedure = Callable[[ProcedureContext], Steps]
_WORSE = 0.25
"""The share of its limit by which a load may grow while the arm backs off."""
_BIAS, _DRIFT = 0.3, 0.15
"""Shares of the limit that are zeroed without asking: at first, and once the arm has moved."""


class Startup:
    def __init__(self, arm: ProcedureContext, check: FirstRunCheck | None) -> None:
        self._arm, robot = arm, arm.robot
        self._once: list[Procedure] = []
        """Those that are left of what is done once in the node's life."""
        if arm.driver and robot.command.kind == "twist":
            self._once = [procedures.measure_twist_gain]
        if check:
            moves = [first_run.small_motion, *[first_run.grasp] * bool(robot.gripper)]
            questions = [first_run.fingertips, first_run.clearance]
            self._once = [*questions, *self._once, *moves, check.remember]
        self._left: list[Procedure] = []
        self._steps: Steps | None = None
        self._load, self.doing = 0.0, "starting up"

    @property
    def busy(self) -> bool:
        return bool(self._left)

    @property
    def can_relieve(self) -> bool:
        """Whether arming would deal with a load that is beyond the limit."""
        return self._arm.can_retrace or self._tares

    @property
    def allowed_load(self) -> float:
        if procedures.tare in self._left:
            return inf
        return max(self._load, 1) + _WORSE if procedures.back_off in self._left else 1.0

    def begin(self) -> None:
        arm, robot = self._arm, self._arm.robot
        self.cancel()
        self._load, self.doing, arm.moves = arm.load, "starting up", False
        if arm.driver and (robot.prepare or robot.controller):
            self._left.append(procedures.prepare)
        if arm.can_retrace and arm.load > RELIEF:
            self._left.append(procedures.back_off)
        elif self._tares and arm.load < (_DRIFT if arm.trail else _BIAS):
            self._left.append(procedures.tare)
        elif self._tares and not arm.can_retrace:
            self._left += [procedures.confirm_no_contact, procedures.tare]
        self._left += self._once

    def advance(self) -> None:
        while self._left:
            self._steps = self._steps or self._left[0](self._arm)
            if (doing := next(self._steps, None)) is not None:
                self.doing = doing
                return
            if (done := self._left.pop(0)) in self._once:
                self._once.remove(done)
            self.interrupt()

    def interrupt(self) -> None:
        """The present procedure begins anew."""
        self._steps = None
        self._arm.relax()

    def cancel(self) -> None:
        self._left = []
        self.interrupt()

    @property
    def _tares(self) -> bool:
        """Not with something in the gripper, whose weight would be missed once it is let go."""
        arm = self._arm
        return bool(arm.driver and arm.robot.tare and (not arm.robot.gripper or arm.grip > 0.9))
