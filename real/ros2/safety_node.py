"""The only publisher of commands: a `Guard` on ROS 2. It imports no torch."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sensor_msgs.msg import JointState, Joy
from std_msgs.msg import String
from std_srvs.srv import Trigger

from real.driver import Driver
from real.first_run import FirstRun
from real.local import Listener
from real.pitfalls import refuse_pitfalls
from real.rig import Rig
from real.ros2.driver import RosTransport
from real.ros2.graph import Graph, as_json, stamp_of, ticks
from real.ros2.sensors import Sensors, positions
from real.safety import Guard
from real.senses import Feed
from real.status import Status
from real.teleop import ARMING, REQUESTS, WORDS, Hand, Leader, Stick
from vla.errors import HoneError

_ACTION_AGE = 0.25
"""Seconds. An action that was stamped longer ago is not executed."""
_HEARTBEAT, _SERVICES = 0.05, 0.025
"""Seconds between statuses, and between turns of the executor, which are costly."""
_STRANGER = (
    "Anyone on the ROS domain can call this service, so it is off. Use the console, or hone "
    "request on the safety node's machine; or start with trust_domain=true."
)


class SafetyNode:
    def __init__(self, graph: Graph) -> None:
        self._graph, rig = graph, graph.rig
        refuse_pitfalls(rig.robot)
        self._requests = Listener(rig, "safety")
        self._sensors = Sensors(graph, pictures=False, history=False)
        self._feeds = dict(self._sensors.feeds)
        if device := rig.teleop:
            kind = JointState if isinstance(device, Leader) else Joy
            self._hands = graph.inbox(kind, device.topic, 16, reliable=device.reliable)
            self._feeds["teleop"] = Feed(
                "teleop", device, lambda d: hand_of(rig, self._hands.read(d)), 1
            )
        self._transport = None if rig.dry_run else RosTransport(graph)
        driver = Driver(rig.robot, self._transport) if self._transport else None
        self._guard = Guard(rig.robot, rig.teleop, self._feeds, driver, FirstRun.due(rig))
        self._trusted: set[bytes] = set()
        """Who published the device's topic when this machine's user last armed the robot."""
        self._actions = graph.inbox(JointState, rig.action_topic, 1, reliable=True)
        self._status = graph.outlet(String, rig.topic("status"))
        for request in (*REQUESTS, *WORDS):
            graph.node.create_service(Trigger, rig.topic(request), partial(self._serve, request))
        self._told, self._told_at, self._served_at = Status(), 0.0, 0.0

    def tick(self) -> None:
        graph, guard, now = self._graph, self._guard, self._sensors.poll()
        awaited = self._transport and self._transport.poll()
        if feed := self._feeds.get("teleop"):
            for data in self._hands.raw():
                feed.add(stamp_of(data), data, graph.clock(), now)
                if not feed.trouble(now):
                    guard.handle(feed.value, now, self._device_may_arm)
                elif feed.value and "stop" in feed.value.down:  # However late it comes.
                    guard.ask("stop", now)
        for data in self._actions.raw()[-1:]:
            action = self._actions.read(data)
            late = abs(graph.clock() - stamp_of(data)) > _ACTION_AGE
            guard.act(action.header.frame_id, action.name, np.array(action.position), late, now)
        self._requests.poll(self._answer)
        guard.update(now)
        status = replace(guard.status(), dry_run=not self._transport)
        if self._differs(status) or now - self._told_at > _HEARTBEAT:
            self._status.publish(as_json(vars(status)))
            self._tell(status)
            self._told, self._told_at = status, now
        if graph.sim_time or awaited or now - self._served_at > _SERVICES:
            graph.spin()
            self._served_at = now

    def close(self) -> None:
        """However it ends, the last that the driver hears is to hold."""
        self._guard.ask("disarm", time.monotonic())
        for _ in range(3):
            self._guard.update(time.monotonic())
            time.sleep(0.01)
        self._requests.close()

    def _answer(self, message: dict[str, Any]) -> dict[str, str]:
        """A request of this machine's user. Any other word is an answer to the first-run check."""
        if (request := str(message["request"])) not in (*REQUESTS, *WORDS):
            return {"refusal": self._guard.answer(request)}
        if not (refusal := self._guard.ask(request, time.monotonic())) and request == "arm":
            self._trusted = self._device_publishers()
        return {"refusal": refusal}

    def _device_may_arm(self) -> bool:
        publishers = self._device_publishers()
        return self._graph.rig.trust_domain or (
            len(publishers) == 1 and publishers <= self._trusted
        )

    def _device_publishers(self) -> set[bytes]:
        if not self._graph.rig.teleop:
            return set()
        found = self._graph.node.get_publishers_info_by_topic(self._hands.topic)
        return {bytes(own.endpoint_gid) for own in found}

    def _differs(self, status: Status) -> bool:
        told = self._told
        same = all(abs(a - b) < 1e-6 for a, b in zip(status.executed, told.executed, strict=False))
        steady = replace(status, executed=told.executed, gaps=told.gaps, load=told.load)
        return not same or steady != told

    def _tell(self, status: Status) -> None:
        told = self._told
        if (status.state, status.reason) != (told.state, told.reason):
            print(f"safety: {status.state}{': ' * bool(status.reason)}{status.reason}", flush=True)
        elif status.question and status.question != told.question:
            how = "|".join(status.choices) or "NUMBER"
            print(f"safety: {status.question} (the console, or hone request {how})", flush=True)
        elif status.state == "armed" and status.holds and not told.holds:
            print(f"safety: holding, since {status.holds[0]}", flush=True)

    def _serve(self, request: str, _: Any, reply: Any) -> Any:
        refused = request in ARMING and not self._graph.rig.trust_domain
        reply.message = _STRANGER if refused else self._guard.ask(request, time.monotonic())
        reply.success = not reply.message
        return reply


def hand_of(rig: Rig, message: Any) -> Hand:
    robot, grip = rig.robot, rig.robot.gripper
    if isinstance(rig.teleop, Stick):
        return rig.teleop.read(message.axes, message.buttons, len(robot.limits.low))
    if not isinstance(rig.teleop, Leader):
        raise HoneError("it is neither a Stick nor a Leader")
    opening = grip.opening(positions(message, [grip.joint])[0]) if grip else None
    return Hand(joints=positions(message, robot.joints.names), opening=opening)


def run(rig: Rig, stopping: Callable[[], bool]) -> None:
    with Graph("safety", rig) as graph:
        node = SafetyNode(graph)
        try:
            for _ in ticks(rig.robot.command.hz):
                if stopping():
                    return
                node.tick()
        finally:
            node.close()
