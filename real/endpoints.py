"""The topics, services and actions that a robot's file names."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from vla.config import Bound, Positive, UpTo4096
from vla.errors import HoneError, suggest

VALUE = "$value"
"""In the fields of a gripper's command, it stands for the position to go to."""
JOINT_MESSAGES = (
    "sensor_msgs/msg/JointState",
    "std_msgs/msg/Float64MultiArray",
    "trajectory_msgs/msg/JointTrajectory",
)
_NAME = re.compile(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)


def require_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise HoneError(f"{name!r} is no ROS name. Use letters, digits, _ and /, as in /arm/pose.")


@dataclass
class SensorTopic:
    topic: str
    """To listen on."""
    max_age: Annotated[float, Positive] = 0.15
    """Seconds. With nothing newer, the arm holds."""
    reliable: bool = False
    """Ask for every message. Large frames may need it, and a best-effort publisher refuses it."""

    def __post_init__(self) -> None:
        require_name(self.topic)


@dataclass
class CameraTopic(SensorTopic):
    """A topic that ends in /compressed has CompressedImage, and any other has Image."""

    size: tuple[Annotated[int, UpTo4096], Annotated[int, UpTo4096]] = (128, 128)
    """The height and width that frames are resized to. A checkpoint brings its own."""
    crop: tuple[int, int, int, int] | None = None
    """Top, left, height and width of the part to use."""
    repeats: bool = False
    """Whether it can give the same pixels twice. A real sensor has noise, unless it has frozen."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.crop and (min(self.crop[:2]) < 0 or min(self.crop[2:]) < 1):
            raise HoneError(f"crop must be [top, left, height, width], not {list(self.crop)}.")

    @property
    def compressed(self) -> bool:
        return self.topic.endswith("/compressed")


@dataclass(kw_only=True)
class JointsTopic(SensorTopic):
    names: tuple[str, ...]
    """In the order of the commands. Messages may have them in any order, and others beside them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(self.names) == len(set(self.names)):
            raise HoneError("names needs at least one joint, and none twice.")


@dataclass
class Call:
    """Something to send: to a topic, a service or an action, as its type says."""

    name: str
    """Of the topic, the service or the action."""
    type: str
    """As in std_srvs/srv/Trigger or control_msgs/action/GripperCommand."""
    fields: dict[str, Any] = field(default_factory=dict)
    """Of the message, the request or the goal, as in `command.max_effort: 20`."""
    seconds: Annotated[float, Positive] = 10.0
    """To wait for it to work. One of `prepare` or `recover` is tried again until then."""

    def __post_init__(self) -> None:
        require_name(self.name)
        if not re.fullmatch(r"\w+/(msg|srv|action)/\w+", self.type, re.ASCII):
            raise HoneError(f"type must read like std_srvs/srv/Trigger, not {self.type!r}.")

    @property
    def kind(self) -> str:
        return self.type.split("/")[1]

    def given(self, value: float) -> dict[str, Any]:
        """Its fields, with `value` for $value."""
        return {
            path: [value] if own == [VALUE] else value if own == VALUE else own
            for path, own in self.fields.items()
        }


@dataclass
class ControllerConfig:
    """The ros2_control controller that moves the arm. Unless it is active, the arm is stopped."""

    name: str
    """As its manager lists it."""
    manager: str = "/controller_manager"
    """The manager's node."""
    parameters: dict[str, Any] = field(default_factory=dict)
    """Texts or booleans that its own parameters must have. They are read at each arming."""

    def __post_init__(self) -> None:
        require_name(self.name)
        require_name(self.manager)

    def listing(self) -> Call:
        return self._call("list_controllers", "ListControllers", {})

    def configure(self) -> Call:
        return self._call("configure_controller", "ConfigureController", {"name": self.name})

    def switch(self, way: Literal["activate", "deactivate"]) -> Call:
        fields = {f"{way}_controllers": [self.name], "strictness": 1}  # Best effort.
        return self._call("switch_controller", "SwitchController", fields)

    def get_parameters(self) -> Call:
        name = f"{self.manager.rpartition('/')[0]}/{self.name}/get_parameters"
        return Call(name, "rcl_interfaces/srv/GetParameters", {"names": [*self.parameters]}, 3.0)

    def _call(self, name: str, kind: str, fields: dict[str, Any]) -> Call:
        return Call(f"{self.manager}/{name}", f"controller_manager_msgs/srv/{kind}", fields)


@dataclass
class HealthTopic:
    """A topic on which the driver says whether the robot can move."""

    topic: str
    """To listen on."""
    type: str
    """As in ur_dashboard_msgs/msg/SafetyMode."""
    field: str
    """Of that message."""
    ok: tuple[int, ...]
    """The values with which all is well. True is 1."""
    problem: str
    """What any other value means, in words for the operator."""
    latched: bool = False
    """Whether it is published only when it changes."""
    stops: bool = True
    """Whether another value stops the arm until it is released, or only holds it meanwhile."""

    def __post_init__(self) -> None:
        require_name(self.topic)
        if not re.fullmatch(r"\w+/msg/\w+", self.type, re.ASCII):
            raise HoneError(f"type must read like std_msgs/msg/Bool, not {self.type!r}.")


@dataclass(kw_only=True)
class GripperEndpoints(SensorTopic):
    """Its topic has JointState."""

    joint: str
    """Its name there."""
    closed: float
    """The joint's position, in its messages and in commands."""
    opened: float
    """The same, when it is open."""
    width: Annotated[float, Positive]
    """Metres between the open fingers."""
    command: Call | None = None
    """One of its fields is $value. Without one, the gripper follows the arm's joints in theirs."""
    open: Call | None = None
    """With `close`, in place of `command`, where the driver has a call for each."""
    close: Call | None = None
    """It must go on squeezing whatever it meets."""
    recover: Call | None = None
    """Called when it fails to open, before that is tried again: homing, for instance."""
    binary: bool = False
    """Only ever open or close it fully. For a driver that cannot interrupt a motion."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.closed == self.opened:
            raise HoneError("closed and opened must differ.")
        if self.command and not any(v in (VALUE, [VALUE]) for v in self.command.fields.values()):
            raise HoneError(f"One of command.fields must be {VALUE}, as in `data: {VALUE}`.")
        if bool(self.open) != bool(self.close) or (self.open and self.command):
            raise HoneError("Give either command, or both open and close.")
        self.binary = self.binary or bool(self.open)

    @property
    def calls(self) -> list[Call]:
        """With none, the gripper follows the arm's joints in their commands."""
        return [call for call in (self.command, self.open, self.close) if call]

    def call_for(self, opening: float) -> Call:
        call = self.command or (self.open if opening > 0.5 else self.close)
        assert call
        return call

    def opening(self, position: float) -> float:
        return (position - self.closed) / (self.opened - self.closed)

    def position(self, opening: float) -> float:
        return self.closed + opening * (self.opened - self.closed)


@dataclass
class CommandTopic:
    kind: Literal["pose", "twist", "joints"]
    """PoseStamped, TwistStamped in m/s and rad/s, or positions."""
    topic: str
    """That the driver listens on."""
    type: str = JOINT_MESSAGES[0]
    """For joints. Also std_msgs/msg/Float64MultiArray, or trajectory_msgs/msg/JointTrajectory."""
    hz: Annotated[float, Bound(lambda x: 20 <= x <= 500, "from 20 to 500")] = 100.0
    """Of the commands, and of the safety node's checks."""
    timeout: Annotated[float | None, Positive] = None
    """For twists: the seconds after which the driver halts by itself when none comes."""
    max_twist: tuple[Annotated[float, Positive], Annotated[float, Positive]] | None = None
    """For twists: the m/s and rad/s at which the driver caps one."""
    lever: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """For twists: from the point that the driver turns about to the pose's, in the tool's frame."""

    def __post_init__(self) -> None:
        require_name(self.topic)
        if self.type not in JOINT_MESSAGES:
            raise HoneError(f"type cannot be {self.type!r}. {suggest(self.type, JOINT_MESSAGES)}")
        if self.kind == "twist" and not (self.timeout and 2 / self.hz <= self.timeout <= 0.2):
            raise HoneError(
                "If the safety node died, its last twist would stand. Set the driver's own "
                f"time-out to between {2 / self.hz:g} and 0.2 s, and give it here as timeout."
            )
