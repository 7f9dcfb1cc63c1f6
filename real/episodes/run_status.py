"""The run's status, for the console and any other subscriber of its `run` topic."""

import threading
from typing import Any

from real.client.link import RobotLink
from real.episodes.log import EpisodeLog

BUSY = "the run is busy, and its terminal shows with what"


class RunStatus:
    """Thread-safe. Each message has the whole status, so a late subscriber needs only one."""

    def __init__(self, link: RobotLink, **fields: Any) -> None:
        self._link, self._lock = link, threading.Lock()
        self.log: EpisodeLog | None = None
        """The current phase's log, or the last one's."""
        self._fields: dict[str, Any] = {"phase": None, "episode": 0, "doing": BUSY, **fields}
        self._notices = 0
        self._published: dict[str, Any] = {}

    @property
    def doing(self) -> str:
        return str(self._fields["doing"])

    def update(self, **fields: Any) -> None:
        """Set these fields and publish. `doing` says what the run is at, or "" in an episode."""
        with self._lock:
            self._fields |= fields
            message = self._fields | (self.log.summary if self.log else {})
            if message != self._published:
                self._link.publish_run_status(message)
                self._published = message

    def notify(self, text: str, *, refused: bool) -> None:
        """Show the result of a button press."""
        self._notices += 1
        self.update(notice={"count": self._notices, "text": text, "refused": refused})
