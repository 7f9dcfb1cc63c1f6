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

from real.local import Listener
from real.rig import Rig
from real.ros2.driver import Driver
from real.ros2.graph import Graph, as_json, stamp_of, ticks
from real.ros2.sensors import Sensors, positions
from real.safety import Guard, Status
from real.senses import Feed
from real.teleop import REQUESTS, WORDS, Hand, Leader, Stick
from vla.errors import HoneError

_ACTION_AGE = 0.25
"""Seconds. An action that was stamped longer ago is not executed."""
_LOOK_AROUND, _HEARTBEAT, _SERVICES = 0.25, 0.05, 0.025
"""Seconds between looks at the graph, statuses, and turns of the executor, which are dear."""


class SafetyNode:
    def __init__(self, graph: Graph) -> None:
        self._graph, rig = graph, graph.rig
        self._sensors = Sensors(graph, pictures=False, history=False)
        self._feeds = dict(self._sensors.feeds)
        if device := rig.teleop:
            kind = JointState if isinstance(device, Leader) else Joy
            self._hands = graph.inbox(kind, device.topic, 16, reliable=device.reliable)
            self._feeds["teleop"] = Feed(
                "teleop", device, lambda d: hand_of(rig, self._hands.read(d)), 1
            )
        self._guard = Guard(rig.robot, rig.teleop, self._feeds)
        self._driver = None if rig.dry_run else Driver(graph)
        self._actions = graph.inbox(JointState, rig.action_topic, 1, reliable=True)
        self._status = graph.outlet(String, rig.topic("status"))
        for request in (*REQUESTS, *WORDS):
            graph.node.create_service(Trigger, rig.topic(request), partial(self._serve, request))
        self._requests = Listener(rig, "safety")
        self._told, self._told_at, self._looked_at, self._served_at = Status(), 0.0, 0.0, 0.0

    def tick(self) -> None:
        graph, guard, now = self._graph, self._guard, self._sensors.poll()
        if self._driver and now - self._looked_at > _LOOK_AROUND:
            guard.objections, self._looked_at = self._driver.objections(), now
        if feed := self._feeds.get("teleop"):
            for data in self._hands.raw():
                feed.add(stamp_of(data), data, graph.clock(), now)
                if not feed.trouble(now):
                    guard.handle(feed.value, now)
                elif feed.value and "stop" in feed.value.down:  # However late it comes.
                    guard.ask("stop", now)
        for data in self._actions.raw()[-1:]:
            action = self._actions.read(data)
            late = abs(graph.clock() - stamp_of(data)) > _ACTION_AGE
            guard.act(action.header.frame_id, action.name, np.array(action.position), late, now)
        self._requests.poll(lambda message: {"refusal": guard.ask(message["request"], now)})
        self._command(now)
        status = replace(guard.status(), dry_run=not self._driver)
        if self._differs(status) or now - self._told_at > _HEARTBEAT:
            self._status.publish(as_json(vars(status)))
            self._tell(status)
            self._told, self._told_at = status, now
        if graph.sim_time or now - self._served_at > _SERVICES:
            graph.spin()
            self._served_at = now

    def close(self) -> None:
        """However it ends, the last that the driver hears is to hold."""
        self._guard.ask("disarm", time.monotonic())
        for _ in range(3):
            self._command(time.monotonic())
            time.sleep(0.01)
        self._requests.close()

    def _command(self, now: float) -> None:
        order = self._guard.update(now)
        calls, self._guard.calls = self._guard.calls, []
        if self._driver:
            if order:
                self._driver.send(order)
            for name in calls:
                self._driver.call(name)

    def _differs(self, status: Status) -> bool:
        told = self._told
        same = all(abs(a - b) < 1e-6 for a, b in zip(status.executed, told.executed, strict=False))
        return not same or replace(status, executed=told.executed, gaps=told.gaps) != told

    def _tell(self, status: Status) -> None:
        told = self._told
        if (status.state, status.reason) != (told.state, told.reason):
            print(f"safety: {status.state}{': ' * bool(status.reason)}{status.reason}", flush=True)
        elif status.state == "armed" and status.holds and not told.holds:
            print(f"safety: holding, since {status.holds[0]}", flush=True)

    def _serve(self, request: str, _: Any, reply: Any) -> Any:
        reply.message = self._guard.ask(request, time.monotonic())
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
