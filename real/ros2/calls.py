"""Calls to a driver's topics, services and actions. None of them blocks."""

import importlib
import json
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from rclpy.action import ActionClient
from std_msgs.msg import String

from real.endpoints import Call
from real.ros2.polled_node import PolledNode, as_json
from real.safety.transport import CallReply
from vla.errors import HoneError

_SUCCEEDED = 4
"""Of action_msgs' GoalStatus."""


class Caller:
    """For the calls that have the name and the type of `call`."""

    def __init__(self, ros: PolledNode, call: Call) -> None:
        self._kind = call.kind
        self._pending: list[tuple[float, Any, Callable[[Any], None]]] = []
        if call.kind == "msg":
            self._client = ros.publisher(interface(call.type), call.name)
        elif call.kind == "srv":
            self._client = ros.node.create_client(interface(call.type), call.name)
        else:
            self._client = ActionClient(ros.node, interface(call.type), call.name)

    @property
    def ready(self) -> bool:
        if self._kind == "msg":
            return bool(self._client.get_subscription_count())
        if self._kind == "srv":
            return self._client.service_is_ready()
        return self._client.server_is_ready()

    def poll(self) -> bool:
        """Fill in the replies that have come. Returns whether more are awaited."""
        pending, self._pending = self._pending, []
        for deadline, future, then in pending:
            if future.done():
                then(future.result())
            elif time.monotonic() <= deadline:
                self._pending.append((deadline, future, then))
            elif self._kind == "srv":
                self._client.remove_pending_request(future)
        return bool(self._pending)

    def __call__(self, call: Call, value: float) -> CallReply:
        if not self.ready:
            return CallReply("unserved")
        message, reply, deadline = filled(call, value), CallReply(), time.monotonic() + call.seconds
        if self._kind == "msg":
            self._client.publish(message)
            reply.status = "succeeded"
        elif self._kind == "srv":
            self._await(self._client.call_async(message), deadline, partial(_answered, reply))
        else:
            accepted = partial(self._accepted, reply, deadline)
            self._await(self._client.send_goal_async(message), deadline, accepted)
        return reply

    def _await(self, future: Any, deadline: float, then: Callable[[Any], None]) -> None:
        self._pending.append((deadline, future, then))

    def _accepted(self, reply: CallReply, deadline: float, goal: Any) -> None:
        if goal.accepted:
            self._await(goal.get_result_async(), deadline, partial(_finished, reply))
        else:
            reply.status = "rejected"


class SimulatedCalls:
    """A simulated driver takes every call as JSON on one topic, and so needs none of the vendors'
    interface packages."""

    def __init__(self, ros: PolledNode) -> None:
        self._requests = ros.publisher(String, ros.setup.topic("sim_calls"), 16)
        self._replies = ros.subscribe(String, ros.setup.topic("sim_replies"), 16, reliable=True)
        self._pending: dict[str, CallReply] = {}

    @property
    def ready(self) -> bool:
        return bool(self._requests.get_subscription_count())

    def __call__(self, call: Call, value: float) -> CallReply:
        if not self.ready:
            return CallReply("unserved")
        self._pending[name := uuid.uuid4().hex] = reply = CallReply()
        request = {"id": name, "name": call.name, "type": call.type, "fields": call.given(value)}
        self._requests.publish(as_json(request))
        return reply

    def poll(self) -> None:
        for message in self._replies.messages():
            answer = json.loads(message.data)
            if reply := self._pending.pop(answer["id"], None):
                reply.status, reply.result = answer["status"], answer["result"]


def _answered(reply: CallReply, response: Any) -> None:
    reply.status, reply.result = "succeeded", as_dict(response)


def _finished(reply: CallReply, outcome: Any) -> None:
    reply.status = "succeeded" if outcome.status == _SUCCEEDED else "aborted"
    reply.result = as_dict(outcome.result)


def as_dict(message: Any) -> Any:
    if hasattr(message, "get_fields_and_field_types"):
        return {key: as_dict(getattr(message, key)) for key in message.get_fields_and_field_types()}
    return [as_dict(item) for item in message] if isinstance(message, list) else message


def filled(call: Call, value: float) -> Any:
    """The message, the request or the goal."""
    kind = interface(call.type)
    message = (getattr(kind, "Goal", None) or getattr(kind, "Request", kind))()
    for path, wanted in call.given(value).items():
        *parents, last = path.split(".")
        with suppress(AttributeError, AssertionError, TypeError, ValueError, OverflowError):
            part = message
            for parent in parents:
                part = getattr(part, parent)
            default = getattr(part, last)
            plain = type(default) in (bool, int, float)
            setattr(part, last, type(default)(wanted) if plain else wanted)
            continue
        raise HoneError(
            f"{call.type} cannot take `{path}: {wanted}`. Check the fields of {call.name}."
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
