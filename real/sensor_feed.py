"""Each sensor's recent messages, their age, and their alignment in time."""

from collections import deque
from collections.abc import Callable, Mapping
from math import inf
from typing import Any

from real.endpoints import SensorTopic
from vla.errors import HoneError

_HISTORY = 256


class SensorFeed:
    """Messages are decoded lazily, since most are never used. Times but stamps are monotonic."""

    def __init__(
        self, name: str, sensor: SensorTopic, read: Callable[[Any], Any], keep: int = _HISTORY
    ) -> None:
        """`read` turns a message into a value, or raises HoneError to say what is wrong with it."""
        self.name, self.sensor, self._read = name, sensor, read
        self._history: deque[tuple[float, Any]] = deque(maxlen=keep)
        self._received_at, self._lag = -inf, 0.0
        self._newest: tuple[Any, str] | None = None
        self.count = 0

    def add(self, stamp: float, message: Any, clock: float, now: float) -> None:
        """`clock` is the current time on the stamps' clock. A repeated stamp is ignored."""
        stamp = stamp or clock
        if self._history and stamp == self.stamp:
            return
        if self._history and stamp < self.stamp:  # A clock has been set back.
            self._history.clear()
        self._history.append((stamp, message))
        self._received_at, self._lag, self._newest = now, clock - stamp, None
        self.count += 1

    @property
    def stamp(self) -> float:
        return self._history[-1][0]

    @property
    def value(self) -> Any:
        """The newest value, or None if there is none or it is invalid."""
        return self._latest()[0]

    def age(self, now: float) -> float:
        return now - self._received_at + max(self._lag, 0.0)

    def problem(self, now: float) -> str:
        """Why it cannot be relied on, or ""."""
        about, limit = f"{self.name} ({self.sensor.topic})", self.sensor.max_age
        if not self._history:
            return f"{about} has sent nothing"
        if abs(self._lag) > limit and now - self._received_at <= limit:
            side = "behind" if self._lag > 0 else "ahead of"
            return f"{about} is stamped {abs(self._lag):.1f} s {side} this clock"
        if self.age(now) > limit:
            return f"{about} is stale"
        return f"{about}: {problem}" if (problem := self._latest()[1]) else ""

    def in_gap(self, now: float, longest: float) -> bool:
        """Whether its only problem is a silence of at most `longest` seconds."""
        valid = self.value is not None and abs(self._lag) <= self.sensor.max_age
        return valid and self.age(now) <= longest

    def at(self, stamp: float) -> Any:
        """The value whose stamp is nearest to `stamp`."""
        nearest = min(self._history, key=lambda entry: abs(entry[0] - stamp))
        if nearest is self._history[-1] and self.value is not None:
            return self.value
        return self._read(nearest[1])

    def _latest(self) -> tuple[Any, str]:
        if self._newest is None and self._history:
            try:
                self._newest = self._read(self._history[-1][1]), ""
            except HoneError as error:
                self._newest = None, str(error)
        return self._newest or (None, "")


def aligned(feeds: Mapping[str, SensorFeed], cameras: list[str], now: float) -> dict[str, Any]:
    """Each feed's value at the latest moment that every camera has seen."""
    for feed in feeds.values():
        if problem := feed.problem(now):
            raise HoneError(problem)
    moment = min((feeds[name].stamp for name in cameras), default=inf)
    return {n: feed.at(moment) if cameras else feed.value for n, feed in feeds.items()}
