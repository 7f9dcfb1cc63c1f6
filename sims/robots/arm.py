"""What the simulators need to know of an arm, beyond its MJCF."""

from dataclasses import dataclass
from pathlib import Path

from vla.errors import HoneError


@dataclass
class Arm:
    """An arm of hinge joints with a parallel gripper, based at the origin. By default, the Panda.

    Each joint and finger has a position actuator of the same name.
    """

    mjcf: str = "panda.xml"
    """The name of a model that ships with Hone, or the path of your own, as in ./panda.xml."""
    joints: tuple[str, ...] = tuple(f"joint{i}" for i in range(1, 8))
    """From the base outwards."""
    fingers: tuple[str, ...] = ("left_finger", "right_finger")
    """Slide joints, closed at 0 and open at the top of their range."""
    hand: str = "hand"
    """The body that carries the fingers."""
    tool: str = "tool"
    """The body whose frame lies between the fingertips."""
    home: tuple[float, ...] = (0.0, -0.1209, 0.0, -2.4932, 0.0, 2.3723, 0.7854)
    """Joint angles (rad) with the tool pointing down over the table."""
    max_speed: tuple[float, ...] = (2.175, 2.175, 2.175, 2.175, 2.61, 2.61, 2.61)
    """Of each joint, in rad/s."""
    reach_low: tuple[float, float, float] = (0.28, -0.32, 0.012)
    """The tool is never sent outside the box from here to `reach_high` (m)."""
    reach_high: tuple[float, float, float] = (0.72, 0.32, 0.32)
    """The box's far corner (m)."""

    def __post_init__(self) -> None:
        if not len(self.joints) == len(self.home) == len(self.max_speed):
            raise HoneError("joints, home and max_speed must have one entry for each joint.")

    @property
    def path(self) -> Path:
        shipped = Path(__file__).parent / self.mjcf
        if shipped.name == self.mjcf and shipped.is_file():
            return shipped
        return Path(self.mjcf).expanduser()
