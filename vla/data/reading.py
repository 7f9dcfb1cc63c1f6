"""How to read a dataset. Whatever is not set is inferred, and the result is printed."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from vla.config import IF_SET, Positive, Tracked

DepthUnit = Literal["m", "cm", "mm", "0.25mm", "0.1mm"]
Trim = Literal["ends", "all"]


@dataclass
class BagReading:
    joints: tuple[str, ...] | None = None
    """Joint names to read from JointState messages, in this order. By default, all."""
    gap_seconds: Annotated[float, Positive] = 1.0
    """A pause in the state's messages longer than this many seconds ends an episode."""
    episodes: str | None = None
    """A topic that marks episodes: a Bool that is true during one, or a String that begins one."""
    episode_seconds: Annotated[float | None, Positive] = None
    """Cut longer episodes into pieces of this many seconds."""


@dataclass
class Reading(Tracked):
    state: tuple[str, ...] | None = None
    """The columns, or a bag's topics, that are joined into the state. In HDF5, Minari, zarr and
    RLDS, NAME:0-1 is a column's first two dimensions."""
    action: tuple[str, ...] | None = None
    """The columns, or a bag's topics, that are joined into the action."""
    state_names: tuple[str, ...] | None = None
    """A name for each dimension of the state, in the dataset's order, in place of its own."""
    action_names: tuple[str, ...] | None = None
    """A name for each dimension of the action, in the dataset's order, in place of its own."""
    degrees: tuple[str, ...] = ()
    """The dimensions to convert from degrees to radians. In a name, * stands for any text."""
    lerobot_units: Literal["degrees", "range"] | None = None
    """Units of an SO arm's joints, if the data does not show them: degrees, or -100 to 100."""
    same_units: bool = False
    """Assert that its units match the other sources' and the policy's, though ranges differ."""
    cameras: dict[str, str] = field(default_factory=dict)
    """Hone's name for each camera to read, as in cameras.front=observation.images.top."""
    frames: bool = True
    """Whether to read any camera."""
    image_size: Annotated[int | None, Positive] = None
    """Resize the images to squares of this many pixels a side."""
    depth: bool = field(default=True, metadata=IF_SET)
    """Whether to read the depth cameras."""
    depth_unit: DepthUnit | None = field(default=None, metadata=IF_SET)
    """What a value of 1 is in its depth maps, where the files do not say, or are wrong."""
    reward: str | None = None
    """The column or topic of the rewards."""
    success: str | None = None
    """The column or topic that is true at some step of each successful episode."""
    instruction: str | None = None
    """The task instruction for episodes that have none."""
    subtasks: bool = field(default=False, kw_only=True, metadata=IF_SET)
    """Read each step's sub-task as its instruction, where it has one."""
    fps: Annotated[float | None, Positive] = None
    """Control rate in Hz, for a file that does not give it. A bag is resampled to it."""
    trim_idle: Trim | None = field(default=None, metadata=IF_SET)
    """Leave out the steps in which the robot stands still: at each episode's ends, or all."""
    fill_chunks: bool = field(default=False, metadata=IF_SET)
    """Read a zarr chunk that has no file as the array's fill value, and not as damage."""
    skip_bad: bool = False
    """Leave out the episodes that cannot be read, and list them, in place of stopping."""
    bag: BagReading = field(default_factory=BagReading)
