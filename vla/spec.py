"""The Spec contract: what a policy sees and what its actions mean.

Every checkpoint, dataset and Env carries one, and they are compared before anything runs.
Images are RGB uint8, height x width x channel. Depth is float32 in metres, with one channel, and 0
where there is no reading. Units are SI. Quaternions are (w, x, y, z).
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Literal

from vla.config import IF_SET, Positive
from vla.errors import HoneError, suggest
from vla.words import counted

MAX_HISTORY = 64
MAX_DEPTH = 65.535
"""In metres. Depth is stored in whole millimetres, in 16 bits."""
_SIDE = re.compile(r"(?<![a-z])(left|right)(?![a-z])")


@dataclass(frozen=True)
class Camera:
    name: str
    height: int
    width: int
    depth: bool = field(default=False, metadata=IF_SET)
    """Whether its frames are depth maps. An RGB-D sensor is two cameras."""
    squeezed: bool = field(default=False, compare=False, metadata=IF_SET)
    """Whether a policy's frames came from a camera of other proportions."""

    def __str__(self) -> str:
        return f"{self.name} ({self.height}x{self.width}{', depth' * self.depth})"

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one frame."""
        return self.height, self.width, 1 if self.depth else 3

    @property
    def dtype(self) -> Literal["float32", "uint8"]:
        return "float32" if self.depth else "uint8"

    def is_proportional(self, height: int, width: int) -> bool:
        """Up to the rounding of its own sides."""
        return abs(self.height * width - self.width * height) <= max(height, width)

    def require_shrinkable(self, height: int, width: int) -> None:
        """Raise unless frames of that size, once resized, look as they did in training."""
        if height < self.height or width < self.width:
            raise HoneError(
                f"The policy was trained on {self}, and frames of {height}x{width} would be "
                "blurred. Give it at least that size."
            )
        if not (self.squeezed or self.is_proportional(height, width)):
            raise HoneError(
                f"The policy was trained on {self}, and frames of {height}x{width} have other "
                "proportions. Crop or resize them as its training data was."
            )

    def sized(self, height: int, width: int) -> "Camera":
        return replace(self, height=height, width=width)


@dataclass(frozen=True)
class StateField:
    """A named run of `size` numbers in the state vector."""

    name: str
    size: int
    unit: str
    names: tuple[str, ...] = ()
    """One for each number, such as a joint's, if they are known."""

    def __post_init__(self) -> None:
        if len(self.names) not in (0, self.size):
            raise HoneError(f"{self.name} has {self.size} numbers, and {len(self.names)} names.")

    def __str__(self) -> str:
        return f"{self.name}[{', '.join(self.names) or self.size}] in {self.unit}"

    def agrees(self, other: "StateField") -> bool:
        """Whether the two are equal, apart from `names` that one of them lacks."""
        return self == other or replace(self, names=()) == other or self == replace(other, names=())


@dataclass(frozen=True)
class ActionSpec:
    """One action. `names`, `units`, `low` and `high` have an entry for each dimension."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    space: Literal["end_effector", "joint", "unknown"]
    relative: bool
    """Whether motion is a change from the measured pose. A gripper is always absolute."""
    frame: str
    gripper: Literal["high_opens", "high_closes", "unknown", "none"]
    """The sense of its grippers, if it has any."""
    grippers: tuple[int, ...] = field(default=(), metadata=IF_SET)
    """The dimensions that are grippers, counted from 0, if not the last one alone."""

    def __post_init__(self) -> None:
        if not len(self.names) == len(self.units) == len(self.low) == len(self.high):
            raise HoneError("An action's names, units, low and high must have the same length.")
        if not all(low < high for low, high in zip(self.low, self.high, strict=True)):
            raise HoneError("Each action dimension needs low < high.")
        columns, size = tuple(sorted(set(self.grippers))), len(self.names)
        if columns and (self.gripper == "none" or columns[0] < 0 or columns[-1] >= size):
            raise HoneError(
                f"An action's grippers are dimensions from 0 to {size - 1}, and gripper must give "
                f"their sense. Here they are {list(self.grippers)}, and it is {self.gripper}."
            )
        object.__setattr__(self, "grippers", () if columns == (size - 1,) else columns)

    @property
    def gripper_columns(self) -> list[int]:
        return [] if self.gripper == "none" else list(self.grippers or [len(self.names) - 1])

    @property
    def arm_columns(self) -> list[int]:
        """All the dimensions that are no gripper's."""
        grippers = self.gripper_columns
        return [column for column in range(len(self.names)) if column not in grippers]

    @property
    def arms(self) -> int:
        """One for each gripper, or for each of the sides that its dimensions are named after."""
        sides = {side for name in self.names for side in _SIDE.findall(name.lower())}
        return max(len(self.gripper_columns), len(sides), 1)

    def gripper_ends(self) -> tuple[list[float], list[float]]:
        """The commands that close each gripper, and those that open it."""
        low, high = ([end[at] for at in self.gripper_columns] for end in (self.low, self.high))
        return (high, low) if self.gripper == "high_closes" else (low, high)

    @property
    def idle(self) -> list[float]:
        """The relative action that keeps the arm where it is, with its grippers open."""
        opened = dict(zip(self.gripper_columns, self.gripper_ends()[1], strict=True))
        return [opened.get(column, 0.0) for column in range(len(self.names))]


@dataclass(frozen=True)
class RobotFacts:
    """What a policy that has no Spec of its own is checked against, before it gets a robot."""

    step: tuple[float, ...]
    """The most that one action moves each of the arm's axes or joints, in m or rad."""
    home_state: tuple[float, ...]
    """The state at home, with the gripper open."""
    gripper_width: float | None
    units_chosen: bool
    """Whether the user has said which of LeRobot's units such a policy is in."""


@dataclass(frozen=True)
class Spec:
    cameras: tuple[Camera, ...]
    state: tuple[StateField, ...]
    action: ActionSpec
    control_hz: float
    history: Annotated[int, Positive] = field(default=1, compare=False, metadata=IF_SET)
    """The consecutive observations that a policy reads, the present one included. Any Env or
    dataset can serve any number."""
    robot: RobotFacts | None = field(
        default=None, compare=False, repr=False, metadata={"stored": False}
    )
    """Only in the Spec that a robot offers."""

    def __post_init__(self) -> None:
        if self.history > MAX_HISTORY:
            raise HoneError(f"A history may have {MAX_HISTORY} observations, not {self.history}.")

    @property
    def rgb_cameras(self) -> tuple[Camera, ...]:
        return tuple(camera for camera in self.cameras if not camera.depth)

    @property
    def state_size(self) -> int:
        return sum(field.size for field in self.state)

    @property
    def state_names(self) -> tuple[str, ...]:
        """One for each dimension. A field that has none numbers them, as in tool_position.0."""
        return tuple(
            field.names[i] if field.names else field.name + f".{i}" * (field.size > 1)
            for field in self.state
            for i in range(field.size)
        )

    @property
    def action_size(self) -> int:
        return len(self.action.names)

    def state_columns(self, names: Sequence[str] | None, key: str) -> list[int]:
        """Where the fields `names`, or all, lie in the state. `key` is the setting to blame."""
        known = [field.name for field in self.state]
        if unknown := [name for name in names or () if name not in known]:
            raise HoneError(f"{key}: no state field {unknown[0]!r}. {suggest(unknown[0], known)}")
        owners = [field.name for field in self.state for _ in range(field.size)]
        wanted = known if names is None else names
        return [column for name in wanted for column, owner in enumerate(owners) if owner == name]

    def mismatches(self, offered: "Spec") -> list[str]:
        """A line for each field in which `offered` fails this Spec. Spare cameras are fine."""
        pairs: dict[str, tuple[object, object]] = {}
        if self.action_size != offered.action_size:
            pairs["arms"] = counted(self.action.arms, "arm"), counted(offered.action.arms, "arm")
        same = map(StateField.agrees, self.state, offered.state)
        if len(self.state) != len(offered.state) or not all(same):
            pairs["state"] = (self.state, offered.state)
        pairs["control_hz"] = (self.control_hz, offered.control_hz)
        if not set(self.cameras) <= set(offered.cameras):
            pairs["cameras"] = (self.cameras, offered.cameras)
        # The names say which dimensions are grippers.
        for key in (entry.name for entry in fields(ActionSpec) if entry.name != "grippers"):
            pairs[f"action.{key}"] = (getattr(self.action, key), getattr(offered.action, key))
        if {self.action.space, offered.action.space, *self.action.units} == {"unknown"}:
            del pairs["action.units"]  # A robot has been told them, and what it records says so.
        if "unknown" in (self.action.gripper, offered.action.gripper):
            del pairs["action.gripper"]
        return [
            f"{name}: needs {_show(needed)}, got {_show(got)}"
            for name, (needed, got) in pairs.items()
            if needed != got
        ]

    def require(self, offered: "Spec", *, user: str, source: str) -> None:
        """Raise unless `source`, which has the Spec `offered`, can serve `user`, which has ours."""
        if lines := self.mismatches(offered):
            raise HoneError(
                f"Spec mismatch: {source} does not fit {user}.\n"
                + "".join(f"  {line}\n" for line in lines)
                + f"Change the settings of {source} to match, or train a policy for it."
            )


def _show(value: object) -> str:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, tuple) else str(value)
