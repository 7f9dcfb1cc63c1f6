"""Services and actions that take time, on a tick clock."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

from real.safety.transport import CallStatus
from real.simulated.arm import HZ

Fields = Mapping[str, Any]
Work = Generator[None, None, tuple[CallStatus, dict[str, Any]]]
"""A call in progress. It yields to let a tick pass."""
TRIGGER = "std_srvs/srv/Trigger"


@dataclass(frozen=True)
class Handler:
    """Serves one service or action."""

    name: str
    """The last part of the service's or the action's name."""
    type: str
    serve: Callable[[Fields], Work]
    fields: Fields = field(default_factory=dict)
    """Each with its default. A list has one element of its type instead, and starts empty."""

    def field_error(self, fields: Fields) -> str:
        for key, value in fields.items():
            if key not in self.fields:
                return f"{self.type} has no field {key!r}"
            if not _fits(value, self.fields[key]):
                return f"{self.type} cannot take `{key}: {value}`"
        return ""

    def begin(self, fields: Fields) -> Work:
        empty: Fields = {key: [] for key, value in self.fields.items() if isinstance(value, list)}
        return self.serve({**self.fields, **empty, **fields})


def wait(seconds: float) -> Generator[None, None, None]:
    for _ in range(round(seconds * HZ)):
        yield


def triggered(success: bool, message: str = "") -> tuple[CallStatus, dict[str, Any]]:
    return "succeeded", {"success": success, "message": message}


def _fits(value: Any, like: Any) -> bool:
    if isinstance(like, list):
        return isinstance(value, list | tuple) and all(_fits(item, like[0]) for item in value)
    if isinstance(like, str):
        return isinstance(value, str)
    return isinstance(value, int | float) and isfinite(value)
