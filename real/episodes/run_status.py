"""What a run tells the console, and anything else that listens on its `run` topic."""

import threading
from typing import Any

from real.client.link import RobotLink
from real.episodes.log import EpisodeLog

BUSY = "the run is busy, and its terminal shows with what"


class RunStatus:
    """Any thread may tell. Each message has all that holds, so that a late listener needs one."""

    def __init__(self, link: RobotLink, **facts: Any) -> None:
        self._link, self._lock = link, threading.Lock()
        self.log: EpisodeLog | None = None
        """Of the present phase, or of the last."""
        self._facts: dict[str, Any] = {"phase": None, "episode": 0, "doing": BUSY, **facts}
        self._notices = 0
        self._told: dict[str, Any] = {}

    @property
    def doing(self) -> str:
        return str(self._facts["doing"])

    def update(self, **facts: Any) -> None:
        """These, and all earlier ones that they do not replace. `doing` is empty in an episode."""
        with self._lock:
            self._facts |= facts
            if (whole := self._facts | (self.log.summary if self.log else {})) != self._told:
                self._link.publish_run_status(whole)
                self._told = whole

    def notify(self, text: str, *, refused: bool) -> None:
        """What came of a press."""
        self._notices += 1
        self.update(notice={"count": self._notices, "text": text, "refused": refused})
