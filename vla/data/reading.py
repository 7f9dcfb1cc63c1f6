"""How to read a dataset. Whatever is left open is guessed, and the guess is shown."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from vla.config import Positive


@dataclass
class BagReading:
    joints: tuple[str, ...] | None = None
    """Those to take from JointState messages, by name and in this order. By default, all."""
    gap_seconds: Annotated[float, Positive] = 1.0
    """An episode ends where the state's messages pause for longer."""
    episodes: str | None = None
    """A topic that marks episodes: a Bool that is true during one, or a String that begins one."""
    episode_seconds: Annotated[float | None, Positive] = None
    """Cut longer episodes into pieces of this length."""


@dataclass
class Reading:
    state: tuple[str, ...] | None = None
    """The columns, or a bag's topics, that are joined into the state."""
    action: tuple[str, ...] | None = None
    """The same for the action."""
    state_names: tuple[str, ...] | None = None
    """A name for each dimension of the state, in the dataset's order, in place of its own."""
    action_names: tuple[str, ...] | None = None
    """The same for the action."""
    degrees: tuple[str, ...] = ()
    """The dimensions to convert from degrees to radians. In a name, * stands for any text."""
    lerobot_units: Literal["degrees", "range"] | None = None
    """Of an SO arm's joints, where the data does not show it: degrees, or -100 to 100."""
    same_units: bool = False
    """The units are those of the other sources and of the policy, though the ranges differ."""
    cameras: dict[str, str] = field(default_factory=dict)
    """Hone's name for each camera to read, as in cameras.front=observation.images.top."""
    frames: bool = True
    """Whether to read any camera."""
    image_size: Annotated[int | None, Positive] = None
    """Resize the frames to squares of this side."""
    reward: str | None = None
    """The column or topic of the rewards."""
    success: str | None = None
    """One that is true at some step of each episode that succeeded."""
    instruction: str | None = None
    """The words for episodes that have none."""
    fps: Annotated[float | None, Positive] = None
    """The control rate of a file that does not tell it. A bag is resampled to it."""
    skip_bad: bool = False
    """Leave out the episodes that cannot be read, and list them, in place of stopping."""
    bag: BagReading = field(default_factory=BagReading)
