"""A robot as its YAML file describes it: topics, joints, frames and limits."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from real.endpoints import (
    Call,
    CameraTopic,
    CommandTopic,
    ControllerConfig,
    GripperEndpoints,
    HealthTopic,
    JointsTopic,
    SensorTopic,
)
from vla.config import Bound, Fraction, NonNegative, Positive
from vla.errors import HoneError

AXES = ("x", "y", "z", "rx", "ry", "rz")
Numbers = tuple[float, ...]


@dataclass
class Tool:
    """A box for the fingertips of an arm that takes joints, by forward kinematics."""

    model: str
    """An MJCF or URDF file of the arm, with the joints' names and zeros. so101.xml is shipped."""
    body: str
    """The link that carries the fingertips."""
    tip: tuple[float, float, float]
    """The fingertips' position in that link's frame, in metres."""
    low: tuple[float, float, float]
    """The box's lower x, y and z in the base frame, in metres. No link goes below that z either."""
    high: tuple[float, float, float]
    """The box's upper x, y and z, in metres."""

    def __post_init__(self) -> None:
        if any(least >= most for least, most in zip(self.low, self.high, strict=True)):
            raise HoneError("Each of low must be below its high.")


@dataclass(kw_only=True)
class Limits:
    """Limits of the tool, or of the joints if it takes those. A tool's step, speed and lead are
    pairs: metres, then radians. For joints, give one number for each, or one for all."""

    low: Numbers
    """Lower bounds: x, y and z (m) and the rotation from home about each (rad), or joint angles."""
    high: Numbers
    """The workspace's upper bounds, in the order and units of `low`."""
    step: tuple[Annotated[float, Positive], ...]
    """The largest motion that one action may ask for along an axis, in metres or radians."""
    speed: tuple[Annotated[float, Positive], ...]
    """The target's greatest speed, in m/s or rad/s."""
    lead: tuple[Annotated[float, Positive], ...]
    """How far the target may be from the arm, in m or rad. Times stiffness, it bounds the force."""
    sag: tuple[Annotated[float, NonNegative], Annotated[float, NonNegative]] | None = None
    """The most by which friction keeps a resting tool from its target: metres, then radians."""
    load_sag: Annotated[float, NonNegative] = 0.0
    """The most by which a payload pulls the tool below its target (m), or a joint off its (rad)."""
    force: Annotated[float | None, Positive] = None
    """The force on the wrench topic beyond which the arm is stopped, in newtons."""
    torque: Annotated[float | None, Positive] = None
    """The torque on the wrench topic beyond which the arm is stopped, in newton metres."""
    recoveries: Annotated[int, NonNegative] = 0
    """How many force stops or robot faults may be recovered from unattended, for each arming."""


@dataclass
class Reset:
    via: tuple[Numbers, ...] = ()
    """Waypoints on the way home: x, y and z, or all joint angles. The gripper opens before them."""
    speed: Annotated[float, Bound(lambda x: 0 < x <= 1, "above 0, and at most 1")] = 0.5
    """The speed of the motion home, as a fraction of limits.step."""
    jitter: Annotated[float, NonNegative] = 0.0
    """The largest random offset of a start from home, in metres along each axis or radians."""
    tolerance: Annotated[float, Fraction] = 0.2
    """The distance from home that counts as arrived, as a fraction of limits.lead."""
    seconds: Annotated[float, Positive] = 20.0
    """Seconds that the arm has to get home, before the operator is called."""
    scene: Literal["operator", "node", "none"] = "operator"
    """Who lays out the scene at a reset: a person who presses Reset, a node of yours, or nobody."""


@dataclass(kw_only=True)
class Robot:
    control_hz: Annotated[float, Positive] = 10.0
    """The policy's control rate, in Hz."""
    command: CommandTopic
    controller: ControllerConfig | None = None
    """The ros2_control controller that must be active."""
    health: tuple[HealthTopic, ...] = ()
    """The driver's topics that say whether the robot can move."""
    joints: JointsTopic
    pose: SensorTopic | None = None
    """The topic of the tool's pose, as PoseStamped."""
    frame: str = "base"
    """The frame of the pose, the commands, the limits and the actions. Other poses are refused."""
    wrench: SensorTopic | None = None
    """The topic of the force and torque, as WrenchStamped."""
    fault: SensorTopic | None = None
    """A Bool topic that is true while the robot has stopped itself."""
    gripper: GripperEndpoints | None = None
    cameras: dict[str, CameraTopic | None] = field(default_factory=dict)
    """The cameras, by the names that a policy knows them by. Give null to drop one."""
    axes: tuple[Literal["x", "y", "z", "rx", "ry", "rz"], ...] = AXES  # type: ignore[assignment]
    """The axes along which the tool may move. The rest are kept as at home."""
    home: Numbers
    """The home pose: x, y, z (m) and the quaternion w, x, y, z; or joint angles (rad)."""
    limits: Limits
    tool: Tool | None = None
    """For an arm that takes joints: a box for its fingertips."""
    table: float = 0.0
    """The table top's height in the base frame, in metres. The first-run check confirms it."""
    reset: Reset = field(default_factory=Reset)
    prepare: tuple[Call, ...] = ()
    """Calls to the driver, made in order whenever the robot is armed."""
    tare: Call | None = None
    """The call that zeroes the force sensor, made on arming unless the tool may be loaded."""
    recover: tuple[Call, ...] = ()
    """Calls that lift the robot's own stop, made in order. Then the controller is activated."""
    units: Literal["si", "lerobot"] = "si"
    """The policy's joint units: radians and a gripper of 0 to 1, or LeRobot's, with 0 to 100."""
    lerobot_units: Literal["degrees", "range"] | None = None
    """LeRobot's joint units, if the data states none: degrees, or -100 to 100 of each range."""
    calibration: str | None = None
    """LeRobot's calibration file for this arm, which has its joints' ranges."""
    sim_time: bool = False
    """Use /clock for stamps and to pace steps. Watchdogs always use real time."""
    simulated: bool = False
    """Whether this robot exists only in simulation, so that simulate=true is implied."""
    sim: str = "mujoco"
    """The sim= that simulates this robot with simulate=true."""
    sim_driver: Literal["generic", "franka", "ur", "lerobot"] = "generic"
    """The driver whose behaviour is simulated with simulate=true."""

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
        for waypoint in (home, *self.reset.via):
            if not all(a <= x <= b for a, x, b in zip(low, waypoint, high, strict=False)):
                raise HoneError(f"{list(waypoint)}, of home or reset.via, is outside the limits.")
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
    def active_cameras(self) -> dict[str, CameraTopic]:
        return {name: camera for name, camera in self.cameras.items() if camera}

    @property
    def sensors(self) -> dict[str, SensorTopic]:
        named = {n: getattr(self, n) for n in ("joints", "pose", "wrench", "fault", "gripper")}
        return {name: sensor for name, sensor in named.items() if sensor} | self.active_cameras

    @property
    def action_names(self) -> tuple[str, ...]:
        arm = tuple(f"d{axis}" for axis in self.axes) if self.cartesian else self.joints.names
        return arm + ("gripper",) * bool(self.gripper)

    def as_simulated(self) -> "Robot":
        """As the simulated robot offers it. The generic driver has no status to report."""
        robot = replace(self, controller=None, health=()) if self.sim_driver == "generic" else self
        cameras: dict[str, CameraTopic | None]
        cameras = {name: replace(own, repeats=True) for name, own in self.active_cameras.items()}
        reset = replace(self.reset, scene="node")
        return replace(robot, simulated=True, cameras=cameras, reset=reset)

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
            *(("reset.via", waypoint, sizes["via"]) for waypoint in self.reset.via),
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
