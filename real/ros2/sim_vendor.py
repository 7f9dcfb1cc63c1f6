"""A simulated driver's services, actions and status topics, as JSON.

The vendors' interface packages need not be installed for a simulated robot.
"""

import json
from typing import Any

from std_msgs.msg import Bool, String

from real.ros2.polled_node import PolledNode, as_json
from real.safety.transport import CallReply
from real.simulated.drivers import SimulatedDriver

_DEPTH = 16
_REQUEST = {"id": str, "name": str, "type": str, "fields": dict}


class VendorInterfaces:
    def __init__(self, ros: PolledNode, driver: SimulatedDriver) -> None:
        self._driver = driver
        self._requests = ros.subscribe(String, ros.setup.topic("sim_calls"), _DEPTH, reliable=True)
        self._replies = ros.publisher(String, ros.setup.topic("sim_replies"), _DEPTH)
        self._publishers = {
            topic: ros.publisher(
                Bool if _is_bool(fields) else String, topic, latched=topic in driver.latched
            )
            for topic, fields in driver.topics().items()
        }
        self._waiting: list[tuple[Any, CallReply]] = []
        self._last: dict[str, dict[str, Any]] = {}

    def receive(self) -> None:
        for message in self._requests.messages():
            try:
                asked = {"fields": {}} | json.loads(message.data)
            except (TypeError, ValueError):
                asked = {}
            if all(isinstance(asked.get(key), kind) for key, kind in _REQUEST.items()):
                reply = self._driver.call(asked["name"], asked["type"], asked["fields"])
            else:
                reply = CallReply(
                    "unserved", {"error": "a call is JSON with id, name, type and fields"}
                )
            self._waiting.append((asked.get("id"), reply))

    def publish(self) -> None:
        for name, reply in self._waiting:
            if reply.status:
                answer = {"id": name, "status": reply.status, "result": reply.result}
                self._replies.publish(as_json(answer))
        self._waiting = [entry for entry in self._waiting if not entry[1].status]
        topics = self._driver.topics()
        for topic, fields in topics.items():
            if topic not in self._driver.latched or fields != self._last.get(topic):
                self._publishers[topic].publish(
                    Bool(**fields) if _is_bool(fields) else as_json(fields)
                )
        self._last = topics


def _is_bool(fields: dict[str, Any]) -> bool:
    return list(fields) == ["data"]
