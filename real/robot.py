"""A robot as its YAML file describes it: topics, joints, frames and limits."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from vla.config import Bound, Fraction, NonNegative, Positive, UpTo4096
from vla.errors import HoneError, suggest

AXES = ("x", "y", "z", "rx", "ry", "rz")
VALUE = "$value"
"""In the fields of a gripper's command, it stands for the position to go to."""
JOINT_MESSAGES = (
    "sensor_msgs/msg/JointState",
    "std_msgs/msg/Float64MultiArray",
    "trajectory_msgs/msg/JointTrajectory",
)
Numbers = tuple[float, ...]
_NAME = re.compile(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)


def require_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise HoneError(f"{name!r} is no ROS name. Use letters, digits, _ and /, as in /arm/pose.")


@dataclass
class Sensor:
    topic: str
    """To listen on."""
    max_age: Annotated[float, Positive] = 0.15
    """Seconds. With nothing newer, the arm holds."""
    reliable: bool = False
    """Ask for every message. Large frames may need it, and a best-effort publisher refuses it."""

    def __post_init__(self) -> None:
        require_name(self.topic)


@dataclass
class CameraSensor(Sensor):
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
class Joints(Sensor):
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
class Controller:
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
class Condition:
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


@dataclass
class Tool:
    """A box for the fingertips of an arm that takes joints, by forward kinematics."""

    model: str
    """An MJCF or URDF file of the arm, with the joints' names and zeros. so101.xml is shipped."""
    body: str
    """The link that carries the fingertips."""
    tip: tuple[float, float, float]
    """Where they are in that link's frame."""
    low: tuple[float, float, float]
    """x, y and z in the base frame. No link goes below that z either."""
    high: tuple[float, float, float]
    """The box's far corner."""

    def __post_init__(self) -> None:
        if any(least >= most for least, most in zip(self.low, self.high, strict=True)):
            raise HoneError("Each of low must be below its high.")


@dataclass(kw_only=True)
class Gripper(Sensor):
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
class Command:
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


@dataclass(kw_only=True)
class Limits:
    """Of the tool, or of the joints if it takes those. The tool's rates are a pair:
    metres, then radians. For joints give one number for each, or one for all."""

    low: Numbers
    """x, y and z in the base frame, and the turn about each from home; or each joint's angle."""
    high: Numbers
    """The box's far corner."""
    step: tuple[Annotated[float, Positive], ...]
    """The most that one action asks for, along an axis."""
    speed: tuple[Annotated[float, Positive], ...]
    """Of the target, a second."""
    lead: tuple[Annotated[float, Positive], ...]
    """How far the target may be from the arm. Times its stiffness, that is the most it pushes."""
    sag: tuple[Annotated[float, NonNegative], Annotated[float, NonNegative]] | None = None
    """The most by which friction keeps a tool at rest from its target."""
    load_sag: Annotated[float, NonNegative] = 0.0
    """The most by which a load pulls the tool below its target, or a joint away from its own."""
    force: Annotated[float | None, Positive] = None
    """Newtons on the wrench topic, beyond which the arm is stopped."""
    torque: Annotated[float | None, Positive] = None
    """Newton metres."""
    recoveries: Annotated[int, NonNegative] = 0
    """Such stops, or faults of the robot, that may be lifted with nobody there, for each arming."""


@dataclass
class Reset:
    via: tuple[Numbers, ...] = ()
    """Places to pass on the way home: x, y and z, or all the joints. The gripper opens before."""
    speed: Annotated[float, Bound(lambda x: 0 < x <= 1, "above 0, and at most 1")] = 0.5
    """As a share of limits.step."""
    jitter: Annotated[float, NonNegative] = 0.0
    """Each episode starts up to this far from home, along each of x, y and z or of the joints."""
    tolerance: Annotated[float, Fraction] = 0.2
    """Near enough, as a share of limits.lead."""
    seconds: Annotated[float, Positive] = 20.0
    """An arm that is not home by then is left to the operator."""
    scene: Literal["operator", "node", "none"] = "operator"
    """Who then lays out the scene: a person who presses Reset, a node of yours, or nobody."""


@dataclass(kw_only=True)
class Robot:
    control_hz: Annotated[float, Positive] = 10.0
    """Actions a second."""
    command: Command
    controller: Controller | None = None
    health: tuple[Condition, ...] = ()
    """The driver's topics that say whether the robot can move."""
    joints: Joints
    pose: Sensor | None = None
    """PoseStamped, of the tool."""
    frame: str = "base"
    """Of the pose, the commands, the limits and the actions. A pose in any other is refused."""
    wrench: Sensor | None = None
    """WrenchStamped."""
    fault: Sensor | None = None
    """Bool: true while the robot has stopped itself."""
    gripper: Gripper | None = None
    cameras: dict[str, CameraSensor | None] = field(default_factory=dict)
    """By the names that a policy knows them by. Give null to drop one."""
    axes: tuple[Literal["x", "y", "z", "rx", "ry", "rz"], ...] = AXES  # type: ignore[assignment]
    """Those along which the tool may move. The rest are kept as at home."""
    home: Numbers
    """x, y, z and the quaternion w, x, y, z; or each joint's angle."""
    limits: Limits
    tool: Tool | None = None
    table: float = 0.0
    """The height of the table's top in the base frame, which the first-run check confirms."""
    reset: Reset = field(default_factory=Reset)
    prepare: tuple[Call, ...] = ()
    """Sent to the driver, in order, whenever the robot is armed."""
    tare: Call | None = None
    """Zeroes the force sensor. It is sent when the robot is armed, unless it may be loaded."""
    recover: tuple[Call, ...] = ()
    """Sent to the driver to lift a stop of its own, in order. Then the controller is activated."""
    units: Literal["si", "lerobot"] = "si"
    """What a policy has joints in: radians and a gripper of 0 to 1, or LeRobot's, with 0 to 100."""
    lerobot_units: Literal["degrees", "range"] | None = None
    """For data that does not say: degrees, or -100 to 100 of each joint's calibrated range."""
    calibration: str | None = None
    """LeRobot's calibration file for this arm, which has those ranges."""
    sim_time: bool = False
    """Stamp, and count steps, by /clock. Watchdogs never do."""
    simulated: bool = False
    """Whether there is no such robot, so that the simulated one always stands in."""
    sim: str = "mujoco"
    """The sim= whose arm stands in for it in a rehearsal."""
    sim_driver: Literal["generic", "franka", "ur", "lerobot"] = "generic"
    """The driver whose behaviour is simulated then."""

    def __post_init__(self) -> None:
        self.cameras = {name: camera for name, camera in self.cameras.items() if camera}
        if taken := set(self.cameras) & {"joints", "pose", "wrench", "fault", "gripper", "teleop"}:
            raise HoneError(f"A camera cannot be called {min(taken)!r}. Rename it.")
        if 2 * self.control_hz > self.command.hz:
            raise HoneError("command.hz must be at least twice control_hz.")
        if (self.limits.force or self.limits.torque) and not self.wrench:
            raise HoneError("limits.force and limits.torque need a wrench topic.")
        if self.gripper and not self.gripper.calls and self.cartesian:
            raise HoneError("The arm's commands have no joints, so give gripper.command.")
        self._check_tool() if self.cartesian else self._check_joints()
        low, high = self.limits.low, self.limits.high
        if any(least >= most for least, most in zip(low, high, strict=True)):
            raise HoneError("Each of limits.low must be below its limits.high.")
        home = (*self.home[:3], 0, 0, 0) if self.cartesian else self.home
        for place in (home, *self.reset.via):
            if not all(a <= x <= b for a, x, b in zip(low, place, high, strict=False)):
                raise HoneError(f"{list(place)}, of home or reset.via, is outside the limits.")
        floor = low[2] if self.cartesian else self.tool.low[2] if self.tool else self.table
        if floor < self.table:
            raise HoneError(
                f"The tool may go down to z={floor:g}, and the table is at {self.table:g}. Raise "
                "that limit, or set table to the table's height in the base frame."
            )

    @property
    def cartesian(self) -> bool:
        return self.command.kind != "joints"

    @property
    def eyes(self) -> dict[str, CameraSensor]:
        return {name: camera for name, camera in self.cameras.items() if camera}

    @property
    def sensors(self) -> dict[str, Sensor]:
        named = {n: getattr(self, n) for n in ("joints", "pose", "wrench", "fault", "gripper")}
        return {name: sensor for name, sensor in named.items() if sensor} | self.eyes

    @property
    def action_names(self) -> tuple[str, ...]:
        arm = tuple(f"d{axis}" for axis in self.axes) if self.cartesian else self.joints.names
        return arm + ("gripper",) * bool(self.gripper)

    def rehearsed(self) -> "Robot":
        """As the simulated robot offers it. The generic driver has no status to report."""
        own = replace(self, controller=None, health=()) if self.sim_driver == "generic" else self
        return replace(
            own,
            simulated=True,
            cameras={name: replace(own, repeats=True) for name, own in self.eyes.items()},
            reset=replace(self.reset, scene="node"),
        )

    def _check_tool(self) -> None:
        limits = self.limits
        if not self.pose:
            raise HoneError(f"A robot that takes a {self.command.kind} needs a pose topic.")
        if self.tool:
            raise HoneError("tool is for a robot that takes joints. This one's box is its limits.")
        if self.units != "si":
            raise HoneError("units=lerobot is for a robot that takes joints.")
        if not self.axes or list(self.axes) != [axis for axis in AXES if axis in self.axes]:
            raise HoneError(f"axes must be some of {list(AXES)}, in that order.")
        self._require_sizes({"home": (7,), "limits": (6,), "rates": (2,), "via": (3,)})
        if abs(math.hypot(*self.home[3:]) - 1) > 0.01:
            raise HoneError("home must end in a unit quaternion: w, x, y, z.")
        corner = math.hypot(*map(max, map(abs, limits.low[3:]), map(abs, limits.high[3:])))
        if corner + math.sqrt(3) * (limits.step[1] + limits.lead[1]) >= math.pi:
            raise HoneError(
                "The limits, with a step and a lead beyond them, allow half a turn from home, "
                "where the two ways round meet. Narrow them, or turn home to their middle."
            )

    def _check_joints(self) -> None:
        if self.limits.sag:
            raise HoneError("limits.sag is for a tool. Joints have limits.load_sag.")
        count = (len(self.joints.names),)
        self._require_sizes({"home": count, "limits": count, "rates": (1, *count), "via": count})

    def _require_sizes(self, sizes: dict[str, tuple[int, ...]]) -> None:
        given = [
            ("home", self.home, sizes["home"]),
            *(("reset.via", place, sizes["via"]) for place in self.reset.via),
            *((f"limits.{k}", getattr(self.limits, k), sizes["limits"]) for k in ("low", "high")),
            *(
                (f"limits.{key}", getattr(self.limits, key), sizes["rates"])
                for key in ("step", "speed", "lead")
            ),
        ]
        for key, numbers, allowed in given:
            if len(numbers) not in allowed:
                wanted = " or ".join(map(str, dict.fromkeys(allowed)))
                raise HoneError(f"{key} needs {wanted} numbers, and has {len(numbers)}.")
