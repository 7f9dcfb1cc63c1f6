"""The gripper's commanded and measured openings, from 0 (closed) to 1, and whether it grasps."""

from dataclasses import dataclass

from real.endpoints import GripperEndpoints
from real.geometry import Vector

_SQUEEZE = 0.03
"""The opening beyond its target at which the gripper counts as holding an object."""


@dataclass
class GripperState:
    config: GripperEndpoints | None
    measured: float = 0.0
    target: float | None = None
    grasped_at: Vector | None = None
    """The arm's position when the gripper was last empty."""
    when_disarmed: float | None = None
    """The measured opening when the robot last left the armed state."""

    @property
    def holding(self) -> bool:
        if self.target is None:
            return bool(self.config and _SQUEEZE < self.measured < 0.9)
        return self.measured > self.target + _SQUEEZE

    @property
    def executed(self) -> list[float]:
        """Its part of the executed action."""
        return [self.measured if self.target is None else self.target] * bool(self.config)

    def set_target(self, opening: float | None, arm_position: Vector) -> None:
        if self.config and opening is not None:
            opening = min(max(float(opening), 0.0), 1.0)
            self.grasped_at = self.grasped_at if self.holding else arm_position
            self.target = float(round(opening)) if self.config.binary else opening

    def rearm(self, measured: float) -> None:
        """A gripper that was moved while disarmed must not close again on what was freed."""
        if self.when_disarmed is not None and abs(measured - self.when_disarmed) > 0.1:
            self.target = None

    def command(self, *, armed: bool) -> float | None:
        """The opening to send. A gripper that is one of the arm's joints always needs one."""
        if self.config and not self.config.calls and self.target is None:
            squeezes = self.holding and self.when_disarmed is None  # As the last node may have.
            self.target = max(self.measured - 3 * _SQUEEZE * squeezes, 0.0)
        return self.target if armed or not (self.config and self.config.calls) else None
