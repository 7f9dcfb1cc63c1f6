"""What the simulators need to know of an arm, beyond its model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from vla.config import Bound, Positive, default
from vla.errors import HoneError
from vla.files import user_path

Point = tuple[float, float, float]
Patch = tuple[tuple[float, float], tuple[float, float]]
"""Opposite (x, y) corners of a rectangle on the table."""

PATCH: Patch = ((0.36, -0.22), (0.64, 0.22))
"""The Panda's, for which the tasks and the cameras are laid out."""

_DERIVED = {
    "joints": (),
    "hand": "",
    "tool": "",
    "home": (),
    "max_speed": (),
    "reach_low": (0.0, 0.0, 0.0),
    "reach_high": (0.0, 0.0, 0.0),
}
"""The keys whose defaults describe the Panda, and what stands for "derive it" in each."""


@dataclass
class WristCamera:
    name: str | None = None
    """A camera of the file's own to use as `wrist`. Without one, a camera is added."""
    position: Point | None = None
    """Position of the added camera, in the tool's frame (m). By default, just clear of the hand."""
    target: Point = (0.0, 0.0, 0.075)
    """The point that the wrist camera looks at, in the tool's frame (m)."""
    fovy: Annotated[float, Bound(lambda x: 0 < x < 180, "between 0 and 180")] = 100.0
    """The wrist camera's vertical field of view, in degrees."""


@dataclass
class Arm:
    """An arm of hinge joints with a gripper. By default, the Panda.

    `mjcf` is a model written for Hone, and is used as it is. `file` is anyone's, and is adapted:
    each key that is left at the Panda's value is then derived from it.
    """

    mjcf: str = "panda.xml"
    """A model in which each joint and finger has a position actuator of the same name."""
    joints: tuple[str, ...] = tuple(f"joint{i}" for i in range(1, 8))
    """The arm's joint names, from the base outwards."""
    fingers: tuple[str, ...] = ("left_finger", "right_finger")
    """The gripper's joints. Those that a `file` couples to them need not be listed."""
    hand: str = "hand"
    """The body that carries the fingers."""
    tool: str = "tool"
    """The body (in a `file`, or the site) whose frame lies between the fingertips."""
    home: tuple[float, ...] = (0.0, -0.1209, 0.0, -2.4932, 0.0, 2.3723, 0.7854)
    """Joint angles (rad) with the tool pointing down over the table."""
    max_speed: tuple[float, ...] = (2.175, 2.175, 2.175, 2.175, 2.61, 2.61, 2.61)
    """Each joint's speed limit, in rad/s. With a `file`, one number serves for all."""
    reach_low: Point = (0.28, -0.32, 0.012)
    """The tool is never sent outside the box from here to `reach_high` (m)."""
    reach_high: Point = (0.72, 0.32, 0.32)
    """The upper corner of the box that the tool is kept in (m)."""
    patch: Patch | None = None
    """Opposite (x, y) corners of the patch of table for props. Tasks and cameras follow it."""
    closed: tuple[float, ...] = ()
    """Each finger's position when closed. By default 0, or derived from a `file`."""
    opened: tuple[float, ...] = ()
    """Each finger's position when open. By default the top of its range, or derived."""
    opening: Annotated[float | None, Positive] = None
    """Metres between the open fingers. By default their travel, or measured in a `file`."""

    file: str | None = None
    """An MJCF or URDF as its maker publishes it, in place of `mjcf`. The keys below need it."""
    packages: dict[str, str] = field(default_factory=dict)
    """The folder of each package:// that is not in or above the file's own folder."""
    base: Point = (0.0, 0.0, 0.0)
    """Position of the arm file's origin on the table (m)."""
    base_yaw: float = 0.0
    """Yaw of the arm file about the vertical (rad). The arm should face along x."""
    tool_offset: Point = (0.0, 0.0, 0.0)
    """From `tool` to the point between the fingertips, along its axes (m)."""
    pointing: Point | None = None
    """The way the fingers point, in the hand's frame. By default, along the last joint's axis."""
    camera: WristCamera = field(default_factory=WristCamera)
    torque: tuple[Annotated[float, Positive], ...] = ()
    """Each joint's limit in N m, or one for all. By default, the file's."""
    kp: tuple[Annotated[float, Positive], ...] = ()
    """Each servo's stiffness in N m/rad, or one for all. By default the file's, or derived."""
    kv: tuple[Annotated[float, Positive], ...] = ()
    """Each servo's damping in N m s/rad, or one for all. By default the file's, or derived."""
    grip_force: Annotated[float | None, Positive] = None
    """Newtons on each fingertip. By default 20, or the file's limit if that is less."""
    meshes: Literal["hulls", "full"] = "hulls"
    """Draw each mesh's convex hull, or all of its triangles, which is far slower."""

    def __post_init__(self) -> None:
        if self.file is None:
            self._check_own_model()
        elif self.mjcf != default(Arm, "mjcf"):
            raise HoneError("Give either mjcf or file, not both.")
        else:
            for key, blank in _DERIVED.items():
                if getattr(self, key) == default(Arm, key):
                    setattr(self, key, blank)
        if not 0 < len(self.fingers) == len(set(self.fingers)):
            raise HoneError("fingers must name at least one joint, and none twice.")
        for key in ("closed", "opened"):
            if len(getattr(self, key)) not in (0, len(self.fingers)):
                raise HoneError(f"{key} must have one entry for each of {list(self.fingers)}.")
        if any(speed <= 0 for speed in self.max_speed):
            raise HoneError(f"max_speed must be above 0, not {list(self.max_speed)}.")
        if self.patch and any(low >= high for low, high in zip(*self.patch, strict=True)):
            raise HoneError("patch must be [[least x, least y], [most x, most y]].")

    def _check_own_model(self) -> None:
        keys = list(self.__dataclass_fields__)
        for key in keys[keys.index("file") :]:
            if getattr(self, key) != default(Arm, key):
                raise HoneError(f"{key} has no effect on mjcf. Give the model as file.")
        if not len(self.joints) == len(self.home) == len(self.max_speed):
            raise HoneError("joints, home and max_speed must have one entry for each joint.")

    @property
    def path(self) -> Path:
        """A bare name is that of a model that ships with Hone, if there is one."""
        name = self.file or self.mjcf
        shipped = Path(__file__).parent / name
        if shipped.name == name and shipped.is_file():
            return shipped
        return user_path(name)
