"""What is sent to a robot's driver. Only the safety node makes one."""

import importlib
from contextlib import suppress
from typing import Any

from geometry_msgs.msg import PoseStamped, TwistStamped
from rclpy.action import ActionClient

from real.robot import VALUE, Call, Command
from real.ros2.graph import Graph, stamped
from real.safety import Order
from real.space import Vector
from vla.errors import HoneError

_GRIP_STEP = 0.05
"""A gripper's action or service is called again only for a change of this share of its range."""


class Driver:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._robot = graph, (robot := graph.rig.robot)
        self._kind = command_type(robot.command)
        self._arm = graph.outlet(self._kind, robot.command.topic)
        grip = robot.gripper.command if robot.gripper else None
        self._gripper = Caller(graph, grip) if grip else None
        self._opening: float | None = None
        self._calls = {
            name: [Caller(graph, call) for call in getattr(robot, name)]
            for name in ("prepare", "recover")
        }

    def send(self, order: Order) -> None:
        self._arm.publish(self._message(order))
        gripper, opening = self._robot.gripper, order.opening
        if not (gripper and self._gripper) or opening is None:
            return
        least = 0 if self._gripper.kind == "msg" else _GRIP_STEP
        if self._opening is None or abs(opening - self._opening) > least:
            self._opening = opening if self._gripper(gripper.position(opening)) else None

    def call(self, name: str) -> None:
        self._opening = None
        for caller in self._calls[name]:
            caller()

    def objections(self) -> list[str]:
        topic = self._robot.command.topic
        found = [f"another node publishes {topic}"] * (self._graph.node.count_publishers(topic) > 1)
        found += [f"nothing subscribes to {topic}"] * (not self._arm.get_subscription_count())
        needed = [*filter(None, [self._gripper]), *self._calls["prepare"]]
        return found + [f"nothing answers at {own.name}" for own in needed if not own.ready]

    def _message(self, order: Order) -> Any:
        robot, message = self._robot, self._kind()
        if robot.command.kind == "pose":
            set_pose(message.pose, order.target)
        elif robot.command.kind == "twist":
            set_vectors(order.twist, message.twist.linear, message.twist.angular)
        else:
            return self._joints(message, order)
        return stamped(message, self._graph.clock(), robot.frame)

    def _joints(self, message: Any, order: Order) -> Any:
        robot = self._robot
        names, values = list(robot.joints.names), order.target.tolist()
        if robot.gripper and not robot.gripper.command and order.opening is not None:
            names.append(robot.gripper.joint)
            values.append(robot.gripper.position(order.opening))
        if hasattr(message, "data"):
            message.data = values
        elif hasattr(message, "points"):  # With no stamp, which means now.
            point = interface("trajectory_msgs/msg/JointTrajectoryPoint")(positions=values)
            point.time_from_start.nanosec = round(2e9 / robot.command.hz)
            message.joint_names, message.points = names, [point]
        else:
            message.name, message.position = names, values
            stamped(message, self._graph.clock())
        return message


class Caller:
    """It never waits for an answer."""

    def __init__(self, graph: Graph, call: Call) -> None:
        self._call, self.name, self.kind = call, call.name, call.type.split("/")[1]
        filled(call, 0.0)
        if self.kind == "msg":
            self._end = graph.outlet(interface(call.type), call.name)
        elif self.kind == "srv":
            self._end = graph.node.create_client(interface(call.type), call.name)
        else:
            self._end = ActionClient(graph.node, interface(call.type), call.name)

    @property
    def ready(self) -> bool:
        if self.kind == "msg":
            return bool(self._end.get_subscription_count())
        return self._end.service_is_ready() if self.kind == "srv" else self._end.server_is_ready()

    def __call__(self, value: float = 0.0) -> bool:
        """Whether anyone was there to be sent it."""
        if ready := self.ready:
            send = {"msg": "publish", "srv": "call_async", "action": "send_goal_async"}[self.kind]
            getattr(self._end, send)(filled(self._call, value))
        return ready


def filled(call: Call, value: float) -> Any:
    """The message, the request or the goal."""
    kind = interface(call.type)
    message = (getattr(kind, "Goal", None) or getattr(kind, "Request", kind))()
    for path, given in call.fields.items():
        *parents, last = path.split(".")
        wanted = [value] if given == [VALUE] else value if given == VALUE else given
        with suppress(AttributeError, AssertionError, TypeError, ValueError, OverflowError):
            part = message
            for parent in parents:
                part = getattr(part, parent)
            usual = getattr(part, last)
            plain = type(usual) in (bool, int, float)
            setattr(part, last, type(usual)(wanted) if plain else wanted)
            continue
        raise HoneError(
            f"{call.type} cannot take `{path}: {given}`. Check the fields of {call.name}."
        )
    return message


def interface(name: str) -> Any:
    package, kind, last = name.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.{kind}"), last)
    except (ImportError, AttributeError) as error:
        raise HoneError(
            f"There is no {name} here. Install {package}, and source the workspace that has it."
        ) from error


def command_type(command: Command) -> Any:
    return {"pose": PoseStamped, "twist": TwistStamped}.get(command.kind) or interface(command.type)


def set_pose(pose: Any, values: Vector) -> None:
    place, turn = pose.position, pose.orientation
    place.x, place.y, place.z, turn.w, turn.x, turn.y, turn.z = values.tolist()


def set_vectors(values: Vector, linear: Any, angular: Any) -> None:
    linear.x, linear.y, linear.z, angular.x, angular.y, angular.z = values.tolist()
