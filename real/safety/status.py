"""What the safety node says of itself."""

from dataclasses import dataclass, field
from typing import Literal

State = Literal["disarmed", "armed", "stopped", "recovering"]
Control = Literal["nobody", "policy", "operator", "aligning"]


@dataclass(frozen=True)
class Status:
    guard: str = ""
    """Differs after a restart."""
    state: State = "disarmed"
    reason: str = ""
    """For that state."""
    holds: list[str] = field(default_factory=list)
    control: Control = "nobody"
    step: str = ""
    """The name of the last action."""
    executed: list[float] = field(default_factory=list)
    """What that step comes to, after takeovers and limits."""
    taken_over: bool = False
    """For most of that step."""
    spoiled: str = ""
    """Why the arm was held during it, if it was."""
    said: dict[str, int] = field(default_factory=dict)
    """How often the operator has said each word."""
    gaps: list[float] = field(default_factory=list)
    """From a leader's joints and gripper to the robot's, while it is lined up."""
    dry_run: bool = False
    idle: bool = False
    """Whether that step has only waited for the operator, to line up or to push again."""
    upsets: int = 0
    """How often it has been held or disarmed, so that none is missed between two looks."""
    stops: int = 0
    """The same for stops."""
    advice: str = ""
    """What the operator should do about the state, if it takes more than a press of Arm."""
    question: str = ""
    """Of the first-run check."""
    choices: list[str] = field(default_factory=list)
    """Its answers. With none, it wants a number."""
    load: float = 0.0
    """The greater of force and torque, as a share of its limit."""
    holding: bool = False
    """Whether something seems to be in the gripper."""
    grasp_height: float | None = None
    """Of the fingertips when they closed on it, if that is known."""
