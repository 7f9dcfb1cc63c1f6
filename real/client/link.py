"""The actor's interface to the sensors, the safety node and the console, with no ROS in it."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from real.safety.status import Status
from vla.data.start import Start


class Interrupted(Exception):
    """The robot cannot go on for now."""


class RobotLink(Protocol):
    def read_sensors(self) -> dict[str, Any]:
        """Each sensor's value at one recent moment. It raises HoneError if there is none."""

    def status(self) -> Status | None:
        """The safety node's status, unless it is silent. Thread-safe."""

    def act(self, name: str, action: Sequence[float]) -> None: ...

    def time(self) -> float:
        """The clock that paces steps: monotonic, or simulated."""

    def lay_out(self, name: str, start: Start) -> bool:
        """Ask a node to lay out `start`'s scene. Returns whether it has confirmed that `name`."""

    def publish_run_status(self, run_status: Mapping[str, Any]) -> None:
        """What the run is doing, for the console."""

    def ask(self, request: str) -> None:
        """Send one of the operator's requests to the safety node."""

    def close(self) -> None: ...
