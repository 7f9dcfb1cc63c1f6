"""Which episode the operator means by Success, Failure, Discard or Reset."""

import threading
import time
from collections.abc import Callable
from math import inf

from real.client.link import RobotLink
from real.episodes.run_status import RunStatus
from real.safety.status import Status
from real.task import LABELS
from vla.errors import HoneError


class EpisodeButtons:
    """A word ends the episode that is under way. Between two, it applies to the last."""

    def __init__(
        self, link: RobotLink, run_status: RunStatus, asked: Callable[[], bool], *, late: bool
    ) -> None:
        """`asked` tells whether Reset is waited for. Without `late`, labels count only then."""
        self._link, self._run_status, self._asked, self._late = link, run_status, asked, late
        self._lock, self._heard = threading.Lock(), link.status()
        self._since = inf
        """From when words are for the episode that is under way."""
        self.word: str | None = None
        """The first that was said of it."""
        self.resets, self.changed_at = 0, -inf

    def begin(self, grace: float) -> None:
        """For `grace` seconds, a word is still meant for the last episode."""
        self.listen()
        with self._lock:
            self._since, self.word = time.monotonic() + grace, None

    def end(self, *, used: bool) -> None:
        """The episode is logged. A word that it has not `used` came as it ended."""
        with self._lock:
            self._since, word, self.word = inf, self.word, None
        self.changed_at = time.monotonic()
        if word in LABELS and not used:
            self._between(word)

    def listen(self) -> None:
        """Take in what has been said since. Any thread may."""
        with self._lock:
            if not (status := self._link.status()):
                return
            before, self._heard = self._heard or status, status
            said = before.said if before.guard == status.guard else Status().said
            words = [w for w in (*LABELS, "reset") if status.said.get(w, 0) > said.get(w, 0)]
            if words and time.monotonic() >= self._since:
                self.word = self.word or words[0]
                return
        for word in words:
            self._between(word)

    def change(self, number: int, word: str) -> None:
        """Relabel or discard that episode, and tell the operator what came of it."""
        try:
            if not (log := self._run_status.log):
                raise HoneError("No episode has ended yet.")
            self.changed_at = time.monotonic()
            self._run_status.notify(log.change(number, word), refused=False)
        except HoneError as error:
            self._run_status.notify(str(error), refused=True)

    def _between(self, word: str) -> None:
        log = self._run_status.log
        if word == "reset" and self._asked():
            self.resets += 1
        elif word == "reset":
            self._run_status.notify("Reset applies to nothing now.", refused=True)
        elif not (log and log.episodes):
            nothing = f"{word.title()} applies to nothing: no episode has begun yet."
            self._run_status.notify(nothing, refused=True)
        elif self._late or self._asked():
            self.change(max(log.episodes), word)
