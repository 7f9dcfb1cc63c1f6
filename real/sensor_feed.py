"""What has been heard from each sensor, how old it is, and what belongs to one moment."""

from collections import deque
from collections.abc import Callable, Mapping
from math import inf
from typing import Any

from real.endpoints import SensorTopic
from vla.errors import HoneError

_HISTORY = 256


class SensorFeed:
    """Messages are kept unread, since most are never needed. Times are monotonic but for stamps."""

    def __init__(
        self, name: str, sensor: SensorTopic, read: Callable[[Any], Any], keep: int = _HISTORY
    ) -> None:
        """`read` turns a message into a value, or raises HoneError to say what is wrong with it."""
        self.name, self.sensor, self._read = name, sensor, read
        self._kept: deque[tuple[float, Any]] = deque(maxlen=keep)
        self._heard, self._lag = -inf, 0.0
        self._newest: tuple[Any, str] | None = None
        self.count = 0

    def add(self, stamp: float, message: Any, clock: float, now: float) -> None:
        """`clock` is the time by which stamps are made. One that repeats is no news."""
        stamp = stamp or clock
        if self._kept and stamp == self.stamp:
            return
        if self._kept and stamp < self.stamp:  # A clock has been set back.
            self._kept.clear()
        self._kept.append((stamp, message))
        self._heard, self._lag, self._newest = now, clock - stamp, None
        self.count += 1

    @property
    def stamp(self) -> float:
        return self._kept[-1][0]

    @property
    def value(self) -> Any:
        """The newest. None if there is none, or it makes no sense."""
        return self._latest()[0]

    def age(self, now: float) -> float:
        return now - self._heard + max(self._lag, 0.0)

    def problem(self, now: float) -> str:
        """Why it cannot be relied on, or nothing."""
        about, limit = f"{self.name} ({self.sensor.topic})", self.sensor.max_age
        if not self._kept:
            return f"{about} has sent nothing"
        if abs(self._lag) > limit and now - self._heard <= limit:
            side = "behind" if self._lag > 0 else "ahead of"
            return f"{about} is stamped {abs(self._lag):.1f} s {side} this clock"
        if self.age(now) > limit:
            return f"{about} is stale"
        return f"{about}: {problem}" if (problem := self._latest()[1]) else ""

    def in_gap(self, now: float, longest: float) -> bool:
        """Whether its only trouble is to have been silent, and for no longer than that."""
        sound = self.value is not None and abs(self._lag) <= self.sensor.max_age
        return sound and self.age(now) <= longest

    def at(self, stamp: float) -> Any:
        """The value that is stamped nearest to then."""
        nearest = min(self._kept, key=lambda kept: abs(kept[0] - stamp))
        if nearest is self._kept[-1] and self.value is not None:
            return self.value
        return self._read(nearest[1])

    def _latest(self) -> tuple[Any, str]:
        if self._newest is None and self._kept:
            try:
                self._newest = self._read(self._kept[-1][1]), ""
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
