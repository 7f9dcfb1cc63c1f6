"""From actions at the control rate to targets at the command rate, all within the limits."""

import numpy as np

from real.geometry import Vector, rotated
from real.robot import Robot
from real.safety.workspace import workspace_of

_PULL = 5.0
"""A twist makes up what the arm lags by at this rate, a second."""
_PROGRESS, _PATIENCE = 0.05, 3
"""A soft arm is blocked once it has covered less than that share of so many steps in a row."""
_HEADROOM = 0.85
"""The share of its top speed that steps may ask of an arm. The rest is for making up."""
_LAG, _SMOOTHING, _MEMORY = 0.1, 0.05, 1.0
"""Seconds: by which an arm trails its target, of its velocity's filter, and of `dragged`."""


class CommandLimiter:
    """Each step has a goal, and the reference goes there evenly in the step's time.

    Whatever is asked, the reference is inside the box, and within `lead` and `load_sag` of an arm
    that is no further than that from the box. It keeps to the speed limit, unless the arm drags it.
    """

    def __init__(self, robot: Robot) -> None:
        self.space, self._robot, self.period = workspace_of(robot), robot, 1 / robot.control_hz
        self.until = -np.inf
        """When the present step ends."""
        self._gain, self._soft = 1.0, bool(self.space.sag.any())
        self._seen: Vector | None = None
        self.reference = self.space.home
        self._speed = np.zeros_like(self.space.home)
        self.rest(self.space.home)

    def set_share(self, share: float) -> None:
        """Of a twist, that the arm realises. Steps are kept to the speed that it can then reach."""
        self._gain = 1 / min(share, 1)
        if caps := self._robot.command.max_twist:
            reachable = _HEADROOM * np.repeat(caps, 3) / self._gain
            self.space.speed = np.minimum(self.space.speed, reachable)

    def observe(self, measured: Vector, seconds: float) -> None:
        if self._seen is not None and seconds > 0:
            self._speed += (measured - self._seen - self._speed * seconds) / (_SMOOTHING + seconds)
        self._seen = measured

    def rest(self, measured: Vector, *, loaded: bool = False) -> None:
        """Ask for nothing but where the arm is. One that is `loaded` keeps what carries its load,
        or it would sink by that much at every stop."""
        hang = np.zeros_like(measured)
        if loaded and self.near(measured, 2):
            hang = (self.reference - measured - _LAG * self._speed).clip(*self.space.hang)
        self.reference, self._before = self.space.inside(measured + hang), measured
        self._dragged = self._stuck = np.zeros_like(measured)
        self._expected = measured
        """Where the arm will be when the step ends, if it goes on as it does."""
        self.hold()

    def near(self, measured: Vector, leads: float) -> bool:
        low, high = self._reach(measured, leads)
        return bool(((low <= self.reference) & (self.reference <= high)).all())

    @property
    def runs_away(self) -> bool:
        """Whether the arm has lately dragged the reference along by more than `lead`."""
        return bool((np.abs(self._dragged) > self.space.lead).any())

    def hold(self) -> None:
        """Go no further."""
        self.goal, self._anchor = self.reference, self.reference
        self._total = self._rate = self._velocity = np.zeros_like(self.reference)

    def begin(self, measured: Vector, now: float) -> None:
        """A step, which is from the last one's goal.

        But a tool that takes poses gives up what it has not done of the last step, so that pushing
        against a thing winds nothing up. What it trails by while it moves is still to come, or
        every step would fall short; and what it sags by is kept, or it would sink. A soft arm is
        slow to get going, so it gives up only after some steps with no progress.
        """
        space, moved, self._before = self.space, measured - self._before, measured
        gap, asked = self.goal - measured, self.goal - self._anchor
        if self._robot.command.kind == "pose":
            least, most = moved.clip(max=0) - space.sag, moved.clip(min=0) + space.sag
            self._stuck = (self._stuck + 1) * (moved * np.sign(gap) < _PROGRESS * space.step)
            blocked = self._stuck >= _PATIENCE * self._soft
            undone = blocked * (gap - gap.clip(least, most + space.hang[1]))
            gap = gap - undone.clip(asked.clip(max=0), asked.clip(min=0))
        self._expected = measured + moved
        on_course = (measured + gap).clip(*self._reach(measured, 1))
        self._anchor = on_course if self._robot.cartesian else self.reference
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
        if self._soft or self._robot.command.kind == "twist":
            wanted = wanted.clip(*self._reach(self._expected, 1))  # It could not keep up with more.
        motion = space.motion(self._anchor, wanted).clip(-space.step, space.step)
        self.goal = space.inside(space.moved(self._anchor, space.slowed(motion, self.period)))

    def glide(self, point: Vector, now: float) -> None:
        """A step of the safety node's own, which ends at `point`."""
        self._anchor, self.goal, self.until = self.goal, self.space.inside(point), now + self.period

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
        reach = self._reach(measured, 1)
        self._dragged = self._dragged * np.exp(-seconds / _MEMORY) + before.clip(*reach) - before
        reference = space.inside(onward.clip(*reach))
        if space.beyond(reference) <= max(space.beyond(before), 1e-4):
            self.reference = reference
        self._velocity = (onward - before) / max(seconds, 1e-9)

    def twist(self, measured: Vector) -> Vector:
        """The velocity that follows the reference, as the driver must be sent it. Left standing
        until the driver's time-out, it would still not leave the box."""
        space, timeout = self.space, self._robot.command.timeout or self.period
        rate = self._velocity + _PULL * (self.reference - measured)
        end = space.inside(measured + rate * timeout)
        seconds = 1 / _HEADROOM if self._gain > 1 and self._robot.command.max_twist else 1.0
        linear, angular = np.split(space.slowed(space.motion(measured, end) / timeout, seconds), 2)
        lever = rotated(space.target(measured)[3:], np.array(self._robot.command.lever))
        return self._gain * np.concatenate([linear - np.cross(angular, lever), angular])

    def _reach(self, measured: Vector, leads: float) -> tuple[Vector, Vector]:
        lead, (least, most) = leads * self.space.lead, self.space.hang
        return measured - lead + least, measured + lead + most
