"""The actor's node."""

import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from math import inf
from typing import Any

from sensor_msgs.msg import JointState
from std_msgs.msg import String

from real.local import ask_safety
from real.rig import Rig
from real.ros2.graph import Graph, as_json, stamped
from real.ros2.sensors import Sensors
from real.senses import aligned
from real.status import Status
from vla.config import dump
from vla.data.start import Start

_SILENCE = 0.3
"""Seconds with no status, after which the safety node is taken for dead."""
_LAST_NEWS = 0.4
"""Seconds for the console to take it. What a closed node has sent may be dropped unread."""


class Statuses:
    def __init__(self, graph: Graph) -> None:
        self._inbox = graph.inbox(String, graph.rig.topic("status"), 1, reliable=True)
        self._last: Status | None = None
        self._heard, self._lock = -inf, threading.Lock()

    def __call__(self) -> Status | None:
        with self._lock:
            if news := self._inbox.latest():
                with suppress(TypeError):
                    self._last, self._heard = Status(**news), time.monotonic()
            return self._last if time.monotonic() - self._heard < _SILENCE else None


class RosLink:
    def __init__(self, rig: Rig, cameras: Collection[str]) -> None:
        self._graph = graph = Graph("actor", rig)
        self._cameras, self._names = list(cameras), list(rig.robot.action_names)
        wanted = ("joints", "pose", "gripper", *cameras)
        self._sensors = Sensors(graph, wanted, pictures=True, history=True)
        self.status = Statuses(graph)
        self._actions = graph.outlet(JointState, rig.action_topic)
        self._news = graph.outlet(String, rig.topic("run"), latched=True)
        self._scenes = graph.outlet(String, rig.topic("scene"))
        self._laid_out = graph.inbox(String, rig.topic("scene_done"), 4, reliable=True)

    def sense(self) -> dict[str, Any]:
        self.time()
        return aligned(self._sensors.feeds, self._cameras, self._sensors.poll())

    def act(self, name: str, action: Sequence[float]) -> None:
        message = JointState(name=self._names, position=action)
        self._actions.publish(stamped(message, self._graph.clock(), name))

    def time(self) -> float:
        if not self._graph.sim_time:
            return time.monotonic()
        self._graph.spin()
        return self._graph.clock()

    def lay_out(self, name: str, start: Start) -> bool:
        if any(answer.data == name for answer in self._laid_out.messages()):
            return True
        self._scenes.publish(as_json({"name": name, "start": dump(start, Start)}))
        return False

    def tell(self, news: Mapping[str, Any]) -> None:
        self._news.publish(as_json(news))

    def ask(self, request: str) -> None:
        ask_safety(self._graph.rig, request)

    def close(self) -> None:
        if self._graph.rig.console.enabled:
            time.sleep(_LAST_NEWS)
        self._graph.close()
