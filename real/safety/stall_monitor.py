"""Detects an arm that does not follow its commands at all."""

from math import inf

import numpy as np

from real.geometry import Vector
from real.safety.workspace import Workspace

_STILL, _ENOUGH = 0.02, 0.4
"""Fractions of limits.lead: less is no motion, and a command of more must have some effect."""
_SECONDS = 0.5
_CONTACT = np.array([2.0, 0.3])
"""A change of force and of torque that shows a contact."""


class StallMonitor:
    """An arm that pushes against an object stands still too, and that is a valid step. But it
    measures the force, or yields a little when the command changes. A stalled arm does neither."""

    def __init__(self, space: Workspace, *, joints: bool) -> None:
        self._still, self._near = _STILL * space.lead, np.maximum(space.sag / 2, 0.1 * space.lead)
        self._enough = np.maximum(2 * space.sag, _ENOUGH * space.lead)
        self._load_offset = space.load_offset
        self._min_axes = min(2, len(space.lead)) if joints else 1
        """One joint that is pressed against something may be at its torque limit already."""
        self.reset()

    def reset(self) -> None:
        self._anchor: Vector | None = None
        self._unloaded: Vector | None = None
        """The wrench when the arm was last at its target."""
        self._reference = self._wrench = np.zeros(0)
        self._since = inf

    def stalled(self, reference: Vector, actual: Vector, wrench: Vector | None, now: float) -> bool:
        sensed = np.zeros(6) if wrench is None else wrench
        gap = np.abs(reference - actual - (reference - actual).clip(*self._load_offset))
        if (gap <= self._near).all():
            self._unloaded = sensed
        elif (
            self._anchor is not None
            and ((self._anchor - actual) * np.sign(reference - actual) > self._still).any()
        ):
            self._unloaded = None  # Something has pushed it away, so it is not rigid.
        if self._anchor is None or (np.abs(actual - self._anchor) > self._still).any():
            self._anchor, self._reference = actual, reference
            self._wrench, self._since = sensed, inf
        changed = (np.abs(reference - self._reference) > self._enough).sum() >= self._min_axes
        ignored = changed and _same(sensed, self._wrench)
        if wrench is not None and self._unloaded is not None:
            ignored |= (gap > self._enough).any() and _same(sensed, self._unloaded)
        self._since = min(self._since, now) if ignored else inf
        return now - self._since > _SECONDS


def _same(wrench: Vector, other: Vector) -> bool:
    return bool((np.linalg.norm((wrench - other).reshape(2, 3), axis=1) < _CONTACT).all())
