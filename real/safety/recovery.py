"""Recovering a robot that has stopped itself, as in a reflex or a protective stop."""

from collections.abc import Callable

from real.safety.procedures import ProcedureContext
from real.safety.readings import Readings
from real.safety.transport import Steps, pause
from vla.errors import HoneError

_UNATTENDED, _SETTLE, _TIMEOUT = 1.0, 0.2, 5.0
"""Seconds: before an unattended recovery; for the controller to be sent the arm's position; and for
the robot to report no problem after the recovery calls."""


def recover(ctx: ProcedureContext, readings: Readings, *, unattended: bool) -> Steps:
    """Make the `recover` calls, wait for a fresh position, and then activate the controller."""
    driver = ctx.driver
    yield from pause(_UNATTENDED * unattended, ctx.clock, "waiting")
    if driver and (readings.not_running() or not driver.observable):
        yield from driver.run(*ctx.robot.recover)
        stale = "the arm's position is stale"
        yield from _until_resolved(ctx, lambda: stale * (readings.fresh(ctx.now) is None))
        yield from pause(_SETTLE, ctx.clock, "waiting")
        yield from driver.activate()
    yield from _until_resolved(ctx, readings.not_running)
    if unattended:
        yield from _until_resolved(
            ctx, lambda: next(iter(readings.problems(ctx.now)), readings.outside())
        )


def _until_resolved(ctx: ProcedureContext, problem: Callable[[], str]) -> Steps:
    deadline = ctx.now + _TIMEOUT
    while reason := problem():
        if ctx.now > deadline:
            raise HoneError(reason)
        yield reason
