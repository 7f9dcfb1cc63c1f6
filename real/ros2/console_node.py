"""What is behind the operator's page. Of itself it sends the robot nothing."""

import threading
import time
from collections.abc import Callable, Sequence
from math import degrees
from typing import Any

import cv2
import numpy as np
from sensor_msgs.msg import Joy
from std_msgs.msg import String
from std_srvs.srv import Trigger

from real.console.server import serving
from real.rig import Rig
from real.robot import Robot
from real.ros2.graph import Graph
from real.ros2.link import Statuses
from real.ros2.sensors import Sensors
from real.teleop import REQUESTS, WORDS, Leader, Stick

_ANSWER = 1.0
_WIDTH = 640


class RosDesk:
    """It reads topics only when a page asks, so with none open it costs next to nothing."""

    def __init__(self, graph: Graph) -> None:
        self._rig, self._lock, device = graph.rig, threading.Lock(), graph.rig.teleop
        self._sensors, self._status = Sensors(graph, pictures=True, history=False), Statuses(graph)
        self._run = graph.inbox(String, self._rig.topic("run"), 1, latched=True)
        self._news: dict[str, Any] = {}
        self._services = {
            name: graph.node.create_client(Trigger, self._rig.topic(name))
            for name in (*REQUESTS, *WORDS)
        }
        self._keys = device if isinstance(device, Stick) and device.source == "console" else None
        self._joy = graph.outlet(Joy, self._keys.topic) if self._keys else None

    def state(self) -> dict[str, Any]:
        robot, device = self._rig.robot, self._rig.teleop
        with self._lock:
            now, status = self._sensors.poll(), self._status()
            self._news = self._run.latest() or self._news
            sensors = [
                {"name": name, "trouble": feed.trouble(now), "age_ms": np.rint(1e3 * feed.age(now))}
                for name, feed in self._sensors.feeds.items()
            ]
        return {
            "status": status and vars(status),
            "run": self._news,
            "sensors": sensors,
            "cameras": list(robot.eyes),
            "gaps": _advice(status.gaps, robot, device)
            if status and isinstance(device, Leader)
            else [],
            "keys": bool(self._keys),
        }

    def frame(self, camera: str) -> bytes | None:
        with self._lock:
            self._sensors.poll()
            frame = self._sensors.feeds[camera].value if camera in self._rig.robot.eyes else None
        if frame is None:
            return None
        scale = min(_WIDTH / frame.shape[1], 1)
        frame = cv2.resize(frame[..., ::-1], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        return cv2.imencode(".jpg", frame)[1].tobytes()

    def ask(self, request: str) -> str:
        service, answered = self._services[request], threading.Event()
        if service.service_is_ready():  # Or one that is restarted might hear an old request.
            reply = service.call_async(Trigger.Request())
            reply.add_done_callback(lambda _: answered.set())
            if answered.wait(_ANSWER):
                return str(reply.result().message)
            service.remove_pending_request(reply)
        return "The safety node does not answer. If the robot moves, use its own stop."

    def keys(self, stick: Sequence[float], down: set[str]) -> None:
        if self._keys and self._joy:
            buttons = self._keys.write(np.zeros(0), down & self._keys.buttons.keys())[1]
            self._joy.publish(Joy(axes=[float(push) for push in stick], buttons=buttons))


def _advice(gaps: list[float], robot: Robot, leader: Leader) -> list[dict[str, Any]]:
    names = robot.joints.names
    turns = [
        {
            "name": name,
            "words": f"turn it by {degrees(gap):.0f}°",
            "near": abs(gap) <= leader.tolerance,
        }
        for name, gap in zip(names, gaps, strict=False)
    ]
    return turns + [
        {
            "name": "gripper",
            "words": f"open it by {gap:.0%}",
            "near": abs(gap) <= leader.grip_tolerance,
        }
        for gap in gaps[len(names) :]
    ]


def run(rig: Rig, token: str, stopping: Callable[[], bool]) -> None:
    with Graph("console", rig) as graph, serving(RosDesk(graph), rig.console.port, token) as link:
        print(f"console: {link}", flush=True)
        while not stopping():
            graph.spin(0.1)
            time.sleep(0.001)  # For the server's threads, when /clock comes fast.
