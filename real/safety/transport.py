"""The interface to a driver: commands, and non-blocking calls of its services and actions."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from real.endpoints import Call, HealthTopic
from real.geometry import Vector
from vla.errors import HoneError

Steps = Iterator[str]
"""A coroutine that is advanced at the command rate. It yields its activity, or raises HoneError."""
CallStatus = Literal["succeeded", "aborted", "rejected", "unserved"]
_RETRY = 0.5


@dataclass(frozen=True)
class DriverCommand:
    target: Vector
    """A pose, or joint angles."""
    twist: Vector
    opening: float | None


@dataclass
class CallReply:
    """It is filled in when the call has finished."""

    status: CallStatus | None = None
    result: dict[str, Any] = field(default_factory=dict)


class Transport(Protocol):
    def send(self, command: DriverCommand) -> None:
        """Send the arm's part of the command."""

    def call(self, call: Call, value: float = 0.0) -> CallReply: ...

    def latest_message(self, condition: HealthTopic) -> Mapping[str, Any] | None:
        """The fields of its topic's last message, if one has come since this was last asked."""

    def connection_problems(self) -> list[str]:
        """Why commands would not arrive, or would compete with another publisher's."""


def failure_reason(reply: CallReply) -> str:
    """Why a call has failed, or "". A service reports that in `success` or `ok`."""
    if not reply.status:
        return "it did not answer"
    result = reply.result
    if reply.status == "succeeded" and result.get("success", result.get("ok", True)):
        return ""
    defaults = {"succeeded": "it refused", "unserved": "nothing answers there"}
    why = result.get("error") or result.get("message")
    return str(why or defaults.get(reply.status, f"it was {reply.status}")).strip().rstrip(".")


def call_with_retry(transport: Transport, call: Call, clock: Callable[[], float]) -> Steps:
    """Repeat `call` until it succeeds, for at most its `seconds`."""
    deadline, why = clock() + call.seconds, "it did not answer"
    activity = f"waiting for {call.name}"
    while clock() < deadline:
        reply = transport.call(call)
        while not reply.status and clock() < deadline:
            yield activity
        if reply.status and not (why := failure_reason(reply)):
            return
        yield from pause(_RETRY, clock, activity)
    raise HoneError(f"{call.name} failed: {why}")


def pause(seconds: float, clock: Callable[[], float], activity: str) -> Steps:
    end = clock() + seconds
    while clock() < end:
        yield activity
