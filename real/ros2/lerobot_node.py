"""A LeRobot robot or teleoperator on ROS 2, in radians and with a gripper of 0 to 1.

    python lerobot_node.py --robot.type=so101_follower --robot.port=/dev/ttyACM0 --robot.id=ID
    python lerobot_node.py --teleop.type=so101_leader --teleop.port=/dev/ttyACM1 --teleop.id=ID

An arm on serial servos keeps its torque when the node ends, and when it connects. The same command
with --limp=true turns the torque off.

It runs in LeRobot's Python, so it imports nothing of Hone. It imports LeRobot and ROS 2 only once
it can report their absence, and heed a signal.
"""

import difflib
import importlib
import math
import pkgutil
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

COMMAND_AGE = 0.25
"""Seconds. A command that was stamped further from now is not executed."""
_JPEG_QUALITY = 90
_REPEAT = 5.0
"""Seconds between log messages about the same problem."""
_UNITS = {"degrees": (math.degrees(1), 100.0), "radians": (1.0, 1.0)}
"""What a device calls one radian, and an open gripper."""
_MOVING_REGISTERS = ("Operating_Mode", "Phase")
"""A servo that has torque may move when one of these is changed."""
_LIMP = "Support the arm, and run the same command with --limp=true"


class Refusal(Exception):
    """Its message says what to change."""


class Bridge:
    def __init__(self, node: Any, device: Any, scales: dict[str, float], *, robot: bool) -> None:
        from rclpy.qos import QoSProfile, ReliabilityPolicy
        from sensor_msgs.msg import CompressedImage, JointState

        self._node, self._device, self._scales = node, device, scales
        self._read = device.get_observation if robot else device.get_action
        self._states = node.create_publisher(JointState, "joint_states", 10)
        self._cameras = {
            name: node.create_publisher(CompressedImage, f"{name}/image_raw/compressed", 2)
            for name, shape in (device.observation_features if robot else {}).items()
            if isinstance(shape, tuple) and shape[2:] == (3,)
        }
        self._frames: dict[str, bytes] = {}
        self._command: tuple[Any, int] | None = None
        self._logged_at: dict[str, float] = {}
        if robot:
            newest = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
            node.create_subscription(JointState, "joint_commands", self._on_command, newest)

    def start(self) -> None:
        readings = self._read()
        # Connecting turns the torque on, and a motor may still have the goal of an earlier run.
        # Serial servos have been seen to. To send them their sagged pose would lower them further.
        if getattr(self._device, "supports_position_hold", False) and not servo_arms(self._device):
            self._send({name: readings[f"{name}.pos"] for name in self._scales})

    def tick(self) -> None:
        with self._logging_errors("a command was not executed"):
            self._execute()
        with self._logging_errors("the device cannot be read"):
            self._publish()

    def _on_command(self, message: Any, about: dict[str, int]) -> None:
        stamp = message.header.stamp
        self._command = message, stamp.sec * 10**9 + stamp.nanosec or about["source_timestamp"]

    def _execute(self) -> None:
        if not self._command:
            return
        (message, stamp), self._command = self._command, None
        if abs(age := (time.time_ns() - stamp) / 1e9) > COMMAND_AGE:
            raise Refusal(f"it is stamped {abs(age):.2f} s from this clock")
        given = dict(zip(message.name, message.position, strict=False))
        goal = {name: given.get(name, math.nan) * scale for name, scale in self._scales.items()}
        if lacking := [name for name, value in goal.items() if not math.isfinite(value)]:
            raise Refusal(f"it has no finite position for {', '.join(lacking)}")
        self._send(goal)

    def _send(self, goal: dict[str, float]) -> None:
        wheels = {key: 0.0 for key in self._device.action_features if key.endswith(".vel")}
        self._device.send_action(wheels | {f"{name}.pos": value for name, value in goal.items()})

    def _publish(self) -> None:
        import cv2

        now = self._node.get_clock().now().to_msg()  # Before a read that stalls, not after it.
        readings = self._read()
        state = self._states.msg_type(name=list(self._scales))
        state.header.stamp = now
        state.position = [float(readings[f"{k}.pos"]) / scale for k, scale in self._scales.items()]
        self._states.publish(state)
        for name, publisher in self._cameras.items():
            if (pixels := readings[name].tobytes()) == self._frames.get(name):
                continue
            self._frames[name] = pixels
            frame = cv2.cvtColor(readings[name], cv2.COLOR_RGB2BGR)
            _, jpeg = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
            image = publisher.msg_type(format="bgr8; jpeg compressed bgr8")
            image.header.stamp, image.header.frame_id = now, name
            image.data.frombytes(jpeg.tobytes())
            publisher.publish(image)

    @contextmanager
    def _logging_errors(self, problem: str) -> Iterator[None]:
        """One garbled packet must not end the node."""
        try:
            yield
        except Exception as error:
            if (now := time.monotonic()) - self._logged_at.get(problem, -math.inf) > _REPEAT:
                self._logged_at[problem] = now
                _say(f"{problem}: {error}")


def types_named(kind: str) -> list[str]:
    """On the command line. A config's own `type` may be an alias: so100 for so101."""
    return re.findall(rf"--{kind}\.(?:\w+\.)*type[= ](\S+)", " ".join(sys.argv))


def flag_given(key: str) -> bool:
    """Whether the command line sets that key of the device, or of one of its arms."""
    return any(re.match(rf"--(robot|teleop)\.(\w+\.)*\w*{key}(=|$)", word) for word in sys.argv)


def register(package: str, registry: Any, wanted: list[str]) -> None:
    """A type is known once it is imported. Some take seconds, so the likeliest go first."""
    folders = importlib.import_module(package).__path__
    names = [module.name for module in pkgutil.iter_modules(folders) if module.ispkg]
    likely = [name for kind in wanted for name in difflib.get_close_matches(kind, names)]
    for name in likely + names:
        if wanted and set(wanted) <= set(registry.get_known_choices()):
            return
        with suppress(ImportError):
            importlib.import_module(f"{package}.{name}")


def read_settings() -> Any:
    import draccus
    from lerobot.cameras import CameraConfig
    from lerobot.robots import RobotConfig
    from lerobot.teleoperators import TeleoperatorConfig
    from lerobot.utils.import_utils import register_third_party_plugins

    register_third_party_plugins()
    robots, teleops = types_named("robot"), types_named("teleop")
    if robots or not teleops:
        register("lerobot.cameras", CameraConfig, [])
        register("lerobot.robots", RobotConfig, robots)
    if teleops or not robots:
        register("lerobot.teleoperators", TeleoperatorConfig, teleops)

    @dataclass
    class Settings:
        robot: RobotConfig | None = None
        teleop: TeleoperatorConfig | None = None
        namespace: str | None = None
        """By default /follower for a robot, and /leader for a teleoperator."""
        hz: float = 60.0
        """Of readings and commands."""
        units: str | None = None
        """For a device that does not say: degrees (a gripper of 0 to 100) or radians (0 to 1)."""
        limp: bool = False
        """Turn the torque off, and end. The arm falls unless it is supported."""

    try:
        settings = draccus.parse(Settings)
    except draccus.utils.DraccusException as error:
        raise Refusal(str(error)) from error
    if bool(settings.robot) == bool(settings.teleop):
        raise Refusal("Give either --robot.type or --teleop.type, and start a node for each.")
    if not 10 <= settings.hz <= 1000:
        raise Refusal("--hz must be from 10 to 1000.")
    if settings.units not in (None, *_UNITS):
        raise Refusal("--units must be degrees or radians.")
    return settings


def standardise(config: Any) -> None:
    """Ask for degrees and RGB wherever there is a choice: of each arm, and each camera."""
    from lerobot.cameras import ColorMode

    if is_dataclass(config):
        # False was the default up to LeRobot 0.4.3, and there only a flag shows that it is meant.
        chosen = getattr(type(config), "use_degrees", False) or flag_given("use_degrees")
        if chosen and not getattr(config, "use_degrees", True):
            raise Refusal(
                "use_degrees=false would have no effect: this node's topics are in radians. Leave "
                "it out. For a policy or data in -100 to 100, give Hone robot.lerobot_units=range "
                "and robot.calibration=FILE."
            )
        for key, value in {"use_degrees": True, "color_mode": ColorMode.RGB}.items():
            if hasattr(config, key):
                setattr(config, key, value)
        config = vars(config)
    for part in config.values() if isinstance(config, dict) else ():
        standardise(part)


def scale_of(device: Any, joint: str, units: str | None) -> float:
    """What the device calls one radian of that joint, or an open gripper."""
    side, _, rest = joint.partition("_")
    if arm := getattr(device, f"{side}_arm", None):
        return scale_of(arm, rest, units)
    bus: Any = getattr(device, "bus", None)
    motor: Any = getattr(bus, "motors", {}).get(joint)
    mode, gripper = getattr(motor, "norm_mode", None), "gripper" in joint
    if (whole := {"range_m100_100": 200, "range_0_100": 100}.get(mode or "")) and not gripper:
        ends = bus.calibration[joint]
        turns = (ends.range_max - ends.range_min) / (bus.resolution(motor.model) - 1)
        return whole / (turns * math.tau)
    if mode or getattr(getattr(device, "config", None), "use_degrees", False):
        units = "degrees"
    if not units:
        raise Refusal(
            f"{device.name} does not say what {joint} is measured in. Give --units=degrees (with "
            "a gripper of 0 to 100) or --units=radians (0 to 1)."
        )
    return _UNITS[units][gripper]


def servo_arms(device: Any) -> list[Any]:
    """It, or those of its two arms, that are on a bus of Feetech or Dynamixel servos."""
    arms = (device, getattr(device, "left_arm", None), getattr(device, "right_arm", None))
    return [arm for arm in arms if hasattr(getattr(arm, "bus", None), "normalized_data")]


@contextmanager
def opened(bus: Any) -> Iterator[Any]:
    """The bus alone, so that no servo is configured, and none loses its torque."""
    bus.connect()
    try:
        yield bus
    finally:
        bus.disconnect(False)


@contextmanager
def keeping_pose(bus: Any) -> Iterator[None]:
    """While LeRobot configures the servos, those with torque keep it, and the rest stay put.

    Left alone, it turns every servo off and then on, towards whatever goal each last had.
    """
    disable, enable, write = bus.disable_torque, bus.enable_torque, bus.write

    def raw(register: str, motor: str) -> Any:
        return bus.read(register, motor, normalize=False, num_retry=2)

    def without_torque(motors: str | list[str] | None) -> list[str]:
        named = [motors] if isinstance(motors, str) else motors or bus.motors
        return [motor for motor in named if not raw("Torque_Enable", motor)]

    def disable_torque(motors: str | list[str] | None = None, num_retry: int = 0) -> None:
        for motor in without_torque(motors):  # This also unlocks its settings.
            disable(motor, num_retry)

    def enable_torque(motors: str | list[str] | None = None, num_retry: int = 0) -> None:
        for motor in without_torque(motors):
            write("Goal_Position", motor, raw("Present_Position", motor), normalize=False)
            enable(motor, num_retry)

    def write_changes(register: str, motor: str, value: Any, **options: Any) -> None:
        if raw("Torque_Enable", motor):
            if raw(register, motor) == value:
                return
            if register in _MOVING_REGISTERS:
                raise Refusal(f"{motor} has torque, and its {register} must change. {_LIMP} first.")
        write(register, motor, value, **options)

    bus.disable_torque, bus.enable_torque, bus.write = disable_torque, enable_torque, write_changes
    try:
        yield
    finally:
        del bus.disable_torque, bus.enable_torque, bus.write


class Connection:
    def __init__(self, settings: Any) -> None:
        from lerobot.robots import make_robot_from_config
        from lerobot.teleoperators import make_teleoperator_from_config

        self._kind = "robot" if settings.robot else "teleop"
        self._config = config = settings.robot or settings.teleop
        self._name = (types_named(self._kind) or [config.type])[0]
        standardise(config)
        make = make_robot_from_config if settings.robot else make_teleoperator_from_config
        self._device = make(config)
        self._arms = servo_arms(self._device)
        self._followers = self._arms if settings.robot else []
        if not flag_given("disable_torque_on_disconnect"):
            for arm in self._followers:
                arm.config.disable_torque_on_disconnect = False

    def __enter__(self) -> Any:
        with self._explained(), ExitStack() as stack:
            for arm in self._arms:  # First, since the port may be that of another arm, in mid-air.
                with opened(arm.bus):
                    self._require_calibrated(arm)
            for arm in self._followers:
                stack.enter_context(keeping_pose(arm.bus))
            self._device.connect(calibrate=False)
        try:
            self._require_calibrated(self._device)
        except Refusal:
            self._device.disconnect()
            raise
        return self._device

    def __exit__(self, *exception: object) -> None:
        self._device.disconnect()
        if not all(arm.config.disable_torque_on_disconnect for arm in self._followers):
            with suppress(OSError):  # Its terminal may be gone.
                print(f"The arm keeps its torque. {_LIMP} to turn that off.", flush=True)

    def turn_torque_off(self) -> None:
        if not self._arms:
            raise Refusal(f"--limp is for Feetech and Dynamixel servos, and {self._name} has none.")
        with self._explained():
            for arm in self._arms:
                with opened(arm.bus) as bus:
                    bus.disable_torque(num_retry=5)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Refusal:
            raise
        except Exception as error:
            raise Refusal(
                f"{self._name} did not connect. Check its power, --{self._kind}.port and any "
                f"cameras, and that you may open them. {error}"
            ) from error

    def _require_calibrated(self, device: Any) -> None:
        if device.is_calibrated:
            return
        kind, config, stored = self._kind, self._config, device.calibration_fpath
        flags = [key for key in ("port", "id") if getattr(config, key, None)]
        raise Refusal(
            f"The calibration {stored} {'does not fit' if stored.exists() else 'is missing'}. "
            f"Check --{kind}.id, or run: lerobot-calibrate --{kind}.type={self._name} "
            + " ".join(f"--{kind}.{key}={getattr(config, key)}" for key in flags)
        )


def run(stopping: Callable[[], bool]) -> None:
    try:
        import rclpy
        import sensor_msgs.msg  # noqa: F401
        from rclpy.signals import SignalHandlerOptions
        from rclpy.utilities import remove_ros_args

        arguments, sys.argv = sys.argv, remove_ros_args(sys.argv)
        settings = read_settings()
    except ImportError as error:
        raise Refusal(
            f"{error}. Source ROS 2's setup.bash, and use a Python of its version that has LeRobot."
        ) from error
    if stopping():
        return
    connection = Connection(settings)
    if settings.limp:
        connection.turn_torque_off()
        print("The torque is off.")
        return
    with ExitStack() as stack:
        rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
        stack.callback(rclpy.try_shutdown)
        namespace = settings.namespace or ("/follower" if settings.robot else "/leader")
        node = rclpy.create_node("lerobot", namespace=namespace, start_parameter_services=False)
        stack.callback(node.destroy_node)
        device = stack.enter_context(connection)
        joints = [k.removesuffix(".pos") for k in device.action_features if k.endswith(".pos")]
        if not joints:
            raise Refusal(f"{device.name} has no joint positions: no action's name ends in .pos.")
        scales = {joint: scale_of(device, joint, settings.units) for joint in joints}
        bridge = Bridge(node, device, scales, robot=bool(settings.robot))
        bridge.start()
        print(f"{device.name} is on {node.get_namespace()}: {', '.join(joints)}", flush=True)
        due = time.monotonic()
        while not stopping():
            rclpy.spin_once(node, timeout_sec=0)
            bridge.tick()
            due = max(due + 1 / settings.hz, now := time.monotonic())
            time.sleep(due - now)


def _say(words: str) -> None:
    print("lerobot_node:", *words.split(), file=sys.stderr, flush=True)


def main() -> int:
    # The files beside this one would hide a plugin's own `driver` or `sensors`.
    here = Path(__file__).resolve().parent
    sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != here]
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As by nohup.
            signal.signal(number, lambda received, _: signals.append(received))
    try:
        run(lambda: bool(signals))
    except Exception as error:  # LeRobot, its plugins and rclpy report bad input with any class.
        _say(str(error) if isinstance(error, Refusal) else f"{type(error).__name__}: {error}")
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
