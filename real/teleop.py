"""The devices through which a person takes over, and what their messages mean."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np

from real.endpoints import SensorTopic
from real.geometry import Vector
from real.robot import Robot
from vla.config import Fraction, NonNegative, Positive
from vla.errors import HoneError, suggest

REQUESTS = ("arm", "disarm", "stop", "release", "take_over", "hand_back")
ARMING = ("arm", "release")
"""The requests that lead to motion, which a stranger on the ROS domain may not make."""
EPISODE_BUTTONS = ("success", "failure", "discard", "reset")
"""What an operator can say of an episode."""
_HELD = ("hold", "open", "close")


@dataclass(frozen=True)
class TeleopInput:
    """What a device says at one moment."""

    stick: Vector | None = None
    """From -1 to 1, for each of the tool's six axes or each joint."""
    joints: Vector | None = None
    """A leader arm's."""
    opening: float | None = None
    """Of the gripper, if it asks for one."""
    down: frozenset[str] = frozenset()
    """The buttons, by what they do."""


@dataclass
class TeleopDevice(SensorTopic, ABC):
    """The settings of one. A subclass is what `teleop._target_` names."""

    @abstractmethod
    def require_compatible(self, robot: Robot) -> None: ...


@dataclass(kw_only=True)
class Stick(TeleopDevice):
    """Anything that publishes Joy, and repeats it while at rest."""

    axes: tuple[dict[str, float], ...]
    """For x, y, z and the turns about them, or for each joint in turn: the Joy's axes that move it,
    as in {1: -1}, or its buttons, as in {b11: 1, b12: -1}."""
    buttons: dict[str, Annotated[int, NonNegative]] = field(default_factory=dict)
    """The numbers of hold, open and close, and of any of the operator's requests and words."""
    deadzone: Annotated[float, Fraction] = 0.1
    """A push beyond this takes over, as `hold` does."""
    linger: Annotated[float, NonNegative] = 0.3
    """Seconds for which such a takeover lasts, once the stick is back."""
    source: Literal["ros", "console"] = "ros"
    """The console can publish its page's keys."""
    max_gap: Annotated[float, Positive] = 1.0
    """Seconds of silence after which it is lost. From max_age on, its stick counts as let go."""
    zeros_when_lost: bool | None = None
    """Whether its driver sends zeros once it is unplugged. By default, if it is spacenav."""

    def __post_init__(self) -> None:
        super().__post_init__()
        known = (*_HELD, *REQUESTS, *EPISODE_BUTTONS)
        if unknown := [name for name in self.buttons if name not in known]:
            raise HoneError(f"There is no button {unknown[0]!r}. {suggest(unknown[0], known)}")
        if len(set(self.buttons.values())) < len(self.buttons):
            raise HoneError("Two of buttons have the same number. Give each its own.")
        if bad := [k for axis in self.axes for k in axis if not k.removeprefix("b").isdecimal()]:
            raise HoneError(f"axes has {bad[0]!r}. Give an axis as in 1, or a button as in b11.")

    @property
    def longest_gap(self) -> float:
        """game_controller_node repeats itself only while no event at all comes from the pad."""
        return self.max_gap if self.source == "ros" else 0.0

    @property
    def may_vanish(self) -> bool:
        return "spacenav" in self.topic if self.zeros_when_lost is None else self.zeros_when_lost

    def require_compatible(self, robot: Robot) -> None:
        if len(self.axes) > (most := 6 if robot.cartesian else max(len(robot.joints.names), 6)):
            raise HoneError(
                f"teleop.axes has {len(self.axes)} entries, and this robot takes {most}."
            )

    def read(self, axes: Sequence[float], buttons: Sequence[int], size: int) -> TeleopInput:
        """Some drivers list a button only once it has been pressed."""
        values = {str(n): x for n, x in enumerate(axes)} | {
            f"b{n}": x for n, x in enumerate(buttons)
        }
        if missing := [k for axis in self.axes for k in axis if k not in values and k[0] != "b"]:
            raise HoneError(f"it has {len(axes)} axes, and teleop.axes names number {missing[0]}")
        stick = np.zeros(size)
        for place, axis in enumerate(self.axes[:size]):
            stick[place] = sum(gain * values.get(key, 0) for key, gain in axis.items())
        if not np.isfinite(stick).all():
            raise HoneError("an axis is not finite")
        down = frozenset(name for name, n in self.buttons.items() if values.get(f"b{n}"))
        opening = 0.0 if "close" in down else 1.0 if "open" in down else None
        return TeleopInput(stick.clip(-1, 1), None, opening, down)

    def write(self, stick: Vector, down: set[str]) -> tuple[list[float], list[int]]:
        """The axes and buttons that `read` takes for this, where axes are what move the arm."""
        numbers = [int(key) for axis in self.axes for key in axis if key[0] != "b"]
        axes = [0.0] * (max(numbers, default=-1) + 1)
        for push, axis in zip(stick.tolist(), self.axes, strict=False):
            gains = {int(key): gain for key, gain in axis.items() if key[0] != "b"}
            for number in list(gains)[:1]:
                axes[number] = push / gains[number]
        pressed = {self.buttons[name] for name in down}
        return axes, [int(n in pressed) for n in range(max(self.buttons.values(), default=-1) + 1)]


@dataclass(kw_only=True)
class Leader(TeleopDevice):
    """An arm like the robot, which publishes JointState under the same names."""

    tolerance: Annotated[float, Positive] = 0.1
    """The robot follows only once each joint has been brought this near to its own."""
    grip_tolerance: Annotated[float, Fraction] = 0.25
    """The same for the gripper's opening, so that nothing is dropped."""

    def require_compatible(self, robot: Robot) -> None:
        if robot.cartesian:
            raise HoneError(
                f"A leader arm gives joints, and this robot takes a {robot.command.kind}. "
                "Use teleop=gamepad, spacemouse or keyboard."
            )


def is_keyboard(device: TeleopDevice | None) -> bool:
    """Whether it is the console's keyboard."""
    return isinstance(device, Stick) and device.source == "console"
