"""Whether an arm follows its commands at all."""

from math import inf

import numpy as np

from real.geometry import Vector
from real.safety.workspace import Workspace

_STILL, _ENOUGH = 0.02, 0.4
"""Shares of limits.lead: less is no motion, and a command of more must have some effect."""
_SECONDS = 0.5
_FELT = np.array([2.0, 0.3])
"""A change of force and of torque that shows a contact."""


class StallMonitor:
    """An arm that pushes against something stands still too, and that is a step like any other.
    But it feels the push, or gives a little when the push changes. One that is not driven does
    neither."""

    def __init__(self, space: Workspace, *, joints: bool) -> None:
        self._still, self._near = _STILL * space.lead, np.maximum(space.sag / 2, 0.1 * space.lead)
        self._enough = np.maximum(2 * space.sag, _ENOUGH * space.lead)
        self._hang = space.hang
        self._least = min(2, len(space.lead)) if joints else 1
        """One joint that is pressed against something may be at its torque limit already."""
        self.forget()

    def forget(self) -> None:
        self._at: Vector | None = None
        self._unloaded: Vector | None = None
        """The wrench when the arm was last at its target."""
        self._reference = self._wrench = np.zeros(0)
        self._since = inf

    def stalled(self, reference: Vector, at: Vector, wrench: Vector | None, now: float) -> bool:
        felt = np.zeros(6) if wrench is None else wrench
        gap = np.abs(reference - at - (reference - at).clip(*self._hang))
        if (gap <= self._near).all():
            self._unloaded = felt
        elif (
            self._at is not None and ((self._at - at) * np.sign(reference - at) > self._still).any()
        ):
            self._unloaded = None  # Something has pushed it away, so it is not rigid.
        if self._at is None or (np.abs(at - self._at) > self._still).any():
            self._at, self._reference, self._wrench, self._since = at, reference, felt, inf
        changed = (np.abs(reference - self._reference) > self._enough).sum() >= self._least
        ignored = changed and _same(felt, self._wrench)
        if wrench is not None and self._unloaded is not None:
            ignored |= (gap > self._enough).any() and _same(felt, self._unloaded)
        self._since = min(self._since, now) if ignored else inf
        return now - self._since > _SECONDS


def _same(wrench: Vector, other: Vector) -> bool:
    return bool((np.linalg.norm((wrench - other).reshape(2, 3), axis=1) < _FELT).all())
