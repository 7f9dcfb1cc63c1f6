"""A node that is polled by its own loop.

An executor would wake Python for every message, and a Franka sends three thousand a second. So
subscriptions are emptied on demand, and only the messages that are used are deserialised.
"""

import json
import os
import struct
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any

import rclpy
from rclpy.callback_groups import CallbackGroup
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import String

from real.robot_setup import RobotSetup
from real.ros2 import loopback
from vla.files import to_json


class _Polled(CallbackGroup):  # type: ignore[misc]
    def can_execute(self, entity: Any) -> bool:
        return False


def _qos(depth: int, *, reliable: bool, latched: bool) -> QoSProfile:
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )


class PolledSubscription:
    def __init__(self, subscription: Any) -> None:
        self._subscription, self.type = subscription, subscription.msg_type
        self.topic: str = subscription.topic_name

    def raw(self) -> list[bytes]:
        """The serialised messages that have come since the last call, oldest first."""
        found = []
        with (handle := self._subscription.handle):
            while taken := handle.take_message(self.type, True):
                found.append(taken[0])
        return found

    def read(self, data: bytes) -> Any:
        return deserialize_message(data, self.type)

    def messages(self) -> list[Any]:
        return [self.read(data) for data in self.raw()]

    def latest(self) -> dict[str, Any] | None:
        """The newest message of a topic of JSON objects, if one has come."""
        for data in self.raw()[-1:]:
            with suppress(ValueError):
                if isinstance(found := json.loads(self.read(data).data), dict):
                    return found
        return None


class PolledNode(AbstractContextManager["PolledNode"]):
    def __init__(self, name: str, setup: RobotSetup, *, sim_time: bool | None = None) -> None:
        if setup.simulate:
            os.environ.update(loopback())
        self._context = rclpy.Context()
        no_signals = SignalHandlerOptions.NO  # The process must outlive one, to hold the arm.
        rclpy.init(
            args=[],
            context=self._context,
            domain_id=setup.ros_domain,
            signal_handler_options=no_signals,
        )
        self.sim_time = setup.robot.sim_time if sim_time is None else sim_time
        self.setup, self._polled = setup, _Polled()
        self.node = rclpy.create_node(
            name,
            namespace=setup.topic("").rstrip("/"),
            context=self._context,
            enable_rosout=False,
            start_parameter_services=False,
            parameter_overrides=[Parameter("use_sim_time", value=self.sim_time)],
        )
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)

    def subscribe(
        self, kind: Any, topic: str, depth: int, *, reliable: bool = False, latched: bool = False
    ) -> PolledSubscription:
        """Best effort, unless told otherwise, since that matches every kind of publisher."""
        qos = _qos(depth, reliable=reliable or latched, latched=latched)
        return PolledSubscription(
            self.node.create_subscription(kind, topic, print, qos, callback_group=self._polled)
        )

    def publisher(
        self, kind: Any, topic: str, depth: int = 1, *, reliable: bool = True, latched: bool = False
    ) -> Any:
        qos = _qos(depth, reliable=reliable, latched=latched)
        return self.node.create_publisher(kind, topic, qos)

    def spin(self, seconds: float = 0.0) -> None:
        """Serve one of the services, replies and /clock messages that are waiting."""
        self._executor.spin_once(seconds)

    def clock(self) -> float:
        """The time of stamps, in seconds. It can jump, so no watchdog uses it."""
        return self.node.get_clock().now().nanoseconds / 1e9

    def close(self) -> None:
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.try_shutdown()

    def __exit__(self, *_: object) -> None:
        self.close()


def stamp_of(data: bytes) -> float:
    """The stamp of a serialised message that begins with a header, in seconds."""
    seconds, nanoseconds = struct.unpack_from("<iI" if data[1] & 1 else ">iI", data, 4)
    return seconds + nanoseconds / 1e9


def stamped(message: Any, clock: float, frame: str = "") -> Any:
    header = message.header
    header.stamp.sec, header.stamp.nanosec = divmod(round(clock * 1e9), 10**9)
    header.frame_id = frame
    return message


def as_json(data: object) -> String:
    return String(data=to_json(data))


def ticks(hz: float) -> Iterator[float]:
    """The monotonic time, that many times a second. Ticks that were missed are not made up."""
    due = time.monotonic()
    while True:
        time.sleep(max(due - time.monotonic(), 0))
        yield (now := time.monotonic())
        due = max(due + 1 / hz, now)
