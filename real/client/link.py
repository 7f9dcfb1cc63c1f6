"""All that the robot's Env needs of the outside."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from real.safety.status import Status
from vla.data.start import Start


class Interrupted(Exception):
    """The robot cannot go on for now."""


class RobotLink(Protocol):
    def sense(self) -> dict[str, Any]:
        """Each sensor's value at one recent moment. It raises HoneError if there is none."""
        ...

    def status(self) -> Status | None:
        """The safety node's, unless that is silent. Any thread may ask."""
        ...

    def act(self, name: str, action: Sequence[float]) -> None: ...

    def time(self) -> float:
        """By which steps are counted: monotonic, or simulated."""
        ...

    def lay_out(self, name: str, start: Start) -> bool:
        """Ask a node for the scene of `start`. Returns whether it has answered that `name`."""
        ...

    def publish_run_status(self, run_status: Mapping[str, Any]) -> None:
        """What the run is doing, for the console."""
        ...

    def ask(self, request: str) -> None:
        """One of the operator's requests, to the safety node."""
        ...

    def close(self) -> None: ...
