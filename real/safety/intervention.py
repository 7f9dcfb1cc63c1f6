"""Whether the operator has the arm, by what their device says."""

from math import inf
from typing import Literal

import numpy as np

from real.geometry import Vector
from real.sensor_feed import SensorFeed
from real.teleop import Leader, Stick, TeleopDevice, TeleopInput


class InterventionMonitor:
    def __init__(self, device: TeleopDevice | None, feed: SensorFeed | None) -> None:
        self._device, self._feed = device, feed
        self._stick = device if isinstance(device, Stick) else None
        self.hand: TeleopInput | None = None
        self.end()

    def end(self) -> None:
        self.claimed = self.lined_up = False
        """By Take over; and whether a leader has been brought to the robot."""
        self.pushed, self._eased = -inf, True
        """When the stick was last pushed, and whether it has been seen on its way back since."""

    def hear(self, hand: TeleopInput) -> frozenset[str]:
        """Returns the buttons that were pressed. One that is found down has not been."""
        before, self.hand = self.hand, hand
        if self._stick and self._stick.may_vanish and (push := self._push()):
            self._eased = push <= self._stick.deadzone
        return hand.down - before.down if before else hand.down & {"stop"}

    def problem(self, now: float) -> str:
        """Why the device counts as lost. Through a shorter gap, its stick counts as let go."""
        if not (self._feed and (problem := self._feed.problem(now))):
            return ""
        if self._stick and self.hand and self._feed.in_gap(now, self._stick.longest_gap):
            self.hand = TeleopInput(0 * np.asarray(self.hand.stick), down=self.hand.down)
            self.pushed = now - 1e-6 if now - self.pushed <= self._stick.linger else self.pushed
            return ""
        self.hand = None
        return problem

    @property
    def pushing(self) -> bool:
        return self._stick is not None and self._push() > self._stick.deadzone

    def unsure(self, now: float) -> bool:
        """Whether the stick went from a push to exactly zero, as it does when it is unplugged."""
        return (
            self._stick is not None and not self._eased and now - self.pushed > self._stick.linger
        )

    def control(
        self, at: Vector, grip: float, now: float
    ) -> Literal["operator", "aligning"] | None:
        hand, device = self.hand, self._device
        if isinstance(device, Leader) and hand and hand.joints is not None and self.claimed:
            near = np.abs(hand.joints - at).max() <= device.tolerance
            alike = hand.opening is None or abs(hand.opening - grip) <= device.grip_tolerance
            self.lined_up = self.lined_up or bool(near and alike)
            return "operator" if self.lined_up else "aligning"
        self.lined_up = False
        if not (self._stick and hand):
            return None
        held = self.claimed or "hold" in hand.down
        pushed = self.pushing or hand.opening is not None
        self.pushed = -inf if held else now if pushed else self.pushed
        lingers = now - self.pushed <= self._stick.linger
        return "operator" if held or lingers or not self._eased else None

    def _push(self) -> float:
        stick = self.hand.stick if self.hand else None
        return 0.0 if stick is None else float(np.abs(stick).max())
