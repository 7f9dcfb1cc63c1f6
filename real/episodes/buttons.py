"""Which episode a press of Success, Failure, Discard or Reset applies to."""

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
    """A press ends the episode in progress. Between episodes, it applies to the last one."""

    def __init__(
        self,
        link: RobotLink,
        run_status: RunStatus,
        awaits_reset: Callable[[], bool],
        *,
        late: bool,
    ) -> None:
        """Without `late`, a label between episodes counts only while `awaits_reset`."""
        self._link, self._run_status = link, run_status
        self._awaits_reset, self._late = awaits_reset, late
        self._lock, self._status = threading.Lock(), link.status()
        self._since = inf
        """The time from which presses apply to the episode in progress."""
        self.pressed: str | None = None
        """The first button that was pressed in it."""
        self.resets, self.changed_at = 0, -inf

    def begin(self, grace: float) -> None:
        """For `grace` seconds, a press still applies to the last episode."""
        self.poll()
        with self._lock:
            self._since, self.pressed = time.monotonic() + grace, None

    def end(self, *, used: bool) -> None:
        """Call once the episode is logged. A press that it has not `used` came as it ended."""
        with self._lock:
            self._since, pressed, self.pressed = inf, self.pressed, None
        self.changed_at = time.monotonic()
        if pressed in LABELS and not used:
            self._between_episodes(pressed)

    def poll(self) -> None:
        """Read any new presses. Thread-safe."""
        with self._lock:
            if not (status := self._link.status()):
                return
            before, self._status = self._status or status, status
            counts = before.said if before.guard == status.guard else Status().said
            new = [k for k in (*LABELS, "reset") if status.said.get(k, 0) > counts.get(k, 0)]
            if new and time.monotonic() >= self._since:
                self.pressed = self.pressed or new[0]
                return
        for pressed in new:
            self._between_episodes(pressed)

    def change(self, number: int, label: str) -> None:
        """Relabel or discard that episode, and show the operator the result."""
        try:
            if not (log := self._run_status.log):
                raise HoneError("No episode has ended yet.")
            self.changed_at = time.monotonic()
            self._run_status.notify(log.change(number, label), refused=False)
        except HoneError as error:
            self._run_status.notify(str(error), refused=True)

    def _between_episodes(self, pressed: str) -> None:
        log = self._run_status.log
        if pressed == "reset" and self._awaits_reset():
            self.resets += 1
        elif pressed == "reset":
            self._run_status.notify("Reset applies to nothing now.", refused=True)
        elif not (log and log.episodes):
            nothing = f"{pressed.title()} applies to nothing: no episode has begun yet."
            self._run_status.notify(nothing, refused=True)
        elif self._late or self._awaits_reset():
            self.change(max(log.episodes), pressed)
