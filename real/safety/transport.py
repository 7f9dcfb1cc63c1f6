"""Calls to a driver's services and actions, whose answers are waited for without blocking."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from real.endpoints import Call, HealthTopic
from real.geometry import Vector
from vla.errors import HoneError

Steps = Iterator[str]
"""Work that is advanced once for each command. It yields what it is doing, or raises HoneError."""
_RETRY = 0.5


@dataclass(frozen=True)
class DriverCommand:
    """For the driver."""

    target: Vector
    """A pose, or joints."""
    twist: Vector
    opening: float | None


@dataclass
class CallReply:
    """It is filled in when the call has finished."""

    status: Literal["succeeded", "aborted", "rejected", "unserved"] | None = None
    result: dict[str, Any] = field(default_factory=dict)


class Transport(Protocol):
    """How a driver is reached."""

    def send(self, order: DriverCommand) -> None:
        """The arm's part of it."""
        ...

    def call(self, call: Call, value: float = 0.0) -> CallReply: ...

    def latest_message(self, condition: HealthTopic) -> Mapping[str, Any] | None:
        """The fields of its topic's last message, if one has come since this was last asked."""
        ...

    def connection_problems(self) -> list[str]:
        """Why commands would not arrive, or would have a rival."""
        ...


def failure_reason(reply: CallReply) -> str:
    """Why a call has not worked, or nothing. A service says so in `success` or `ok`."""
    if not reply.status:
        return "it did not answer"
    result = reply.result
    if reply.status == "succeeded" and result.get("success", result.get("ok", True)):
        return ""
    usual = {"succeeded": "it refused", "unserved": "nothing answers there"}
    why = result.get("error") or result.get("message")
    return str(why or usual.get(reply.status, f"it was {reply.status}")).strip().rstrip(".")


def call_with_retry(transport: Transport, call: Call, clock: Callable[[], float]) -> Steps:
    """Make `call` until it works, for at most its `seconds`."""
    deadline, doing, why = clock() + call.seconds, f"waiting for {call.name}", "it did not answer"
    while clock() < deadline:
        reply = transport.call(call)
        while not reply.status and clock() < deadline:
            yield doing
        if reply.status and not (why := failure_reason(reply)):
            return
        yield from pause(_RETRY, clock, doing)
    raise HoneError(f"{call.name} failed: {why}")


def pause(seconds: float, clock: Callable[[], float], doing: str) -> Steps:
    end = clock() + seconds
    while clock() < end:
        yield doing
