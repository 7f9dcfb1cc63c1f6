"""Bringing a robot back from a stop of its own."""

from collections.abc import Callable

from real.safety.procedures import ProcedureContext
from real.safety.readings import Readings
from real.safety.transport import Steps, pause
from vla.errors import HoneError

_UNATTENDED, _SETTLE, _PATIENCE = 1.0, 0.2, 5.0
"""Seconds: before a recovery with nobody there; for the controller to be sent where the arm is;
and for the robot to be well after its calls."""


def recover(arm: ProcedureContext, readings: Readings, *, unattended: bool) -> Steps:
    """The robot's own calls, then a fresh position, and only then its controller."""
    driver = arm.driver
    yield from pause(_UNATTENDED * unattended, arm.clock, "waiting")
    if driver and (readings.not_running() or not driver.observable):
        yield from driver.run(*arm.robot.recover)
        stale = "the arm's position is stale"
        yield from _until_none(arm, lambda: stale * (readings.fresh(arm.now) is None))
        yield from pause(_SETTLE, arm.clock, "waiting")
        yield from driver.activate()
    yield from _until_none(arm, readings.not_running)
    if unattended:
        yield from _until_none(
            arm, lambda: next(iter(readings.problems(arm.now)), readings.outside())
        )


def _until_none(arm: ProcedureContext, problem: Callable[[], str]) -> Steps:
    deadline = arm.now + _PATIENCE
    while found := problem():
        if arm.now > deadline:
            raise HoneError(found)
        yield found
