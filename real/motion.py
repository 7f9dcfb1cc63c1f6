"""From actions at the control rate to targets at the command rate, all within the limits."""

import numpy as np

from real.robot import Robot
from real.space import Vector, space_of

_PULL = 5.0
"""A twist makes up what the arm lags by at this rate, a second."""


class Motion:
    """Each step has a goal, and the reference goes there evenly in the step's time.

    Whatever is asked, the reference is inside the box, and within `lead` of an arm that is no
    further than that from the box. It keeps to the speed limit, unless the arm drags it along.
    """

    def __init__(self, robot: Robot) -> None:
        self.space, self._robot, self.period = space_of(robot), robot, 1 / robot.control_hz
        self.until = -np.inf
        """When the present step ends."""
        self.rest(self.space.home)

    def rest(self, measured: Vector) -> None:
        """Ask for nothing but where the arm is."""
        self.reference, self._before = self.space.inside(measured), measured
        self.hold()

    def near(self, measured: Vector, leads: float) -> bool:
        return bool((np.abs(self.reference - measured) <= leads * self.space.lead).all())

    def hold(self) -> None:
        """Go no further."""
        self.goal, self._anchor = self.reference, self.reference
        self._total = self._rate = self._velocity = np.zeros_like(self.reference)

    def begin(self, measured: Vector, now: float) -> None:
        """A step. A tool's is from where it is, so that pushing against a thing winds nothing up.
        But what it trails by while it moves is still to come, or every step would fall short;
        and what it sags by is not given up, or it would sink.

        A joint's is from its last target.
        """
        moved, self._before, sag = measured - self._before, measured, self.space.sag
        coming = (self.goal - measured).clip(moved.clip(max=0) - sag, moved.clip(min=0) + sag)
        self._anchor = measured + coming if self._robot.cartesian else self.reference
        self._total = self._rate = np.zeros_like(measured)
        self.until = now + self.period

    def steer(self, motion: Vector, now: float) -> None:
        """For what is left of the step, move at the rate of `motion` a step."""
        space = self.space
        rate = motion.clip(-space.step, space.step) * space.free
        left = min(max((self.until - now) / self.period, 0.0), 1.0)
        self._total, self._rate = self._total + left * (rate - self._rate), rate
        self.aim(space.moved(self._anchor, self._total))

    def aim(self, point: Vector) -> None:
        """End the step as near to `point` as is allowed."""
        space = self.space
        wanted = space.inside(np.where(space.free, point, space.home))
        motion = space.motion(self._anchor, wanted).clip(-space.step, space.step)
        self.goal = space.inside(space.moved(self._anchor, space.slowed(motion, self.period)))

    @property
    def executed(self) -> Vector:
        """The action that, given when the step began, would have had the same goal."""
        space = self.space
        if not self._robot.cartesian:
            return self.goal
        return space.motion(self._anchor, self.goal).clip(-space.step, space.step)[space.free]

    def advance(self, measured: Vector, now: float, seconds: float) -> None:
        """Move the reference on by that many seconds."""
        space, before = self.space, self.reference
        share = seconds / max(self.until - now + seconds, seconds, 1e-9)
        onward = before + space.slowed(share * (self.goal - before), seconds)
        self.reference = space.inside(onward.clip(measured - space.lead, measured + space.lead))
        self._velocity = (onward - before) / max(seconds, 1e-9)

    def twist(self, measured: Vector) -> Vector:
        """The velocity that follows the reference. Left standing until the driver's time-out, it
        would still not leave the box."""
        space, timeout = self.space, self._robot.command.timeout or self.period
        rate = self._velocity + _PULL * (self.reference - measured)
        end = space.inside(measured + rate * timeout)
        return space.slowed(space.motion(measured, end) / timeout, 1.0)
