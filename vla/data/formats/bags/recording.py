"""One pass over a bag: its numbers by name, and the locations of its images."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from vla.data.formats.bags import messages as m
from vla.data.formats.bags.clock import JITTER, Series, Times
from vla.data.formats.bags.storage import Bag, Message, parse
from vla.data.formats.bags.topics import TopicMapping
from vla.data.limits import MAX_WIDTH
from vla.errors import HoneError

MAX_NUMBERS = 50_000_000
"""Of one bag's chosen topics. Each takes about 50 bytes while the bag is being resampled."""


class BagColumn(NamedTuple):
    topic: str
    name: str = ""
    """Of one of its numbers. A camera has none."""


@dataclass
class _Track:
    rows: "array[int]" = field(default_factory=lambda: array("I"))
    """Which of the bag's messages each value is from."""
    delays: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))


class BagContents:
    def __init__(self, bag: Bag, mapping: TopicMapping) -> None:
        self.names: dict[str, dict[str, None]] = defaultdict(dict)
        """Each topic's numbers, in the order in which they first came."""
        self.faults: list[tuple[int, str]] = []
        """The row of each message that cannot be read, and why."""
        self.marks: list[tuple[int, str | None]] = []
        """The row at which each episode begins, with its instruction, or ends, with None."""
        self._tracks: dict[BagColumn, _Track] = defaultdict(_Track)
        self._locations: dict[str, array[int]] = {t: array("q") for t in mapping.cameras.values()}
        self._seen: Counter[tuple[str, int, int]] = Counter()
        self._count, logged, stamps = 0, array("q"), array("d")
        for topic in mapping.topics & bag.topics.keys():
            if (found := bag.topics[topic]).kind != mapping.kinds[topic] and found.messages:
                raise HoneError(
                    f"{topic} is a {found.kind}, and elsewhere a {mapping.kinds[topic]}"
                )
        for row, message in enumerate(bag.messages(mapping.topics)):
            logged.append(message.logged)
            try:
                stamps.append(self._add(row, message, mapping))
            except HoneError as error:
                stamps.append(0)
                self.faults.append((row, f"a message on {message.topic} is damaged: {error}"))
            if self._count > MAX_NUMBERS:
                raise HoneError(
                    f"its topics hold over {MAX_NUMBERS:,} numbers. Choose fewer with read.state=, "
                    "or split it with `ros2 bag convert`"
                )
        self.arrived: Times = np.array(logged, np.float64) / 1e9
        self._stamps = np.array(stamps)

    def count(self, column: BagColumn) -> int:
        return len(self._tracks[column].rows)

    def series(self, column: BagColumn) -> Series:
        """A camera's values are [N, 3]: the file, the time there, and the rank at that time."""
        track = self._tracks[column]
        rows, locations = np.asarray(track.rows), self._locations.get(column.topic)
        values = np.asarray(track.values) if locations is None else np.reshape(locations, (-1, 3))
        return Series.of(self.arrived[rows], self._stamps[rows], np.asarray(track.delays), values)

    def lead(self, columns: Iterable[BagColumn], gap: float) -> BagColumn:
        """The busiest of `columns`. Where the bag's own time goes back in it, that is undone."""
        column = max(columns, key=self.count)
        rows = np.asarray(self._tracks[column].rows, np.int64)
        shifts = np.zeros(len(self.arrived))
        for index in np.flatnonzero(np.diff(self.arrived[rows]) < -JITTER):
            steps = np.diff(self.arrived[rows[index] : rows[index + 1] + 1])
            shifts[rows[index] + 1 + steps.argmin()] = min(2 * gap, 1e6) - steps.min()
        self.arrived = self.arrived + shifts.cumsum()
        return column

    def _add(self, row: int, message: Message, mapping: TopicMapping) -> float:
        """Returns its stamp."""
        topic, kind = message.topic, mapping.kinds[message.topic]
        if topic in self._locations:
            key = topic, message.file, message.logged
            self._locations[topic].extend((message.file, message.logged, self._seen[key]))
            self._seen[key] += 1
            self._append(BagColumn(topic), row, 0, 0)
            with suppress(HoneError):  # It is reported if the frame is ever asked for.
                return m.stamp(parse(message.data, kind))
            return 0.0
        parsed = parse(message.data, kind)
        if topic == mapping.marker:
            if kind == m.STRING:
                self.marks.append((row, parsed.data.strip() or None))
            elif not self.marks or bool(parsed.data) == (self.marks[-1][1] is None):  # It changed.
                self.marks.append((row, "" if parsed.data else None))
        for delay, numbers in m.numbers(kind, parsed) if kind in m.NUMERIC else ():
            names = self.names[topic]
            named = kind in m.JOINTS and "0" not in numbers
            if names and numbers and not named and len(numbers) != len(names):
                raise HoneError(f"it has {len(numbers)} numbers, and the first had {len(names)}")
            if numbers.keys() - names and len(names.keys() | numbers) > MAX_WIDTH:
                raise HoneError(f"the topic names over {MAX_WIDTH:,} joints")
            for name, value in numbers.items():
                names[name] = None
                self._append(BagColumn(topic, name), row, delay, value)
        return m.stamp(parsed)

    def _append(self, column: BagColumn, row: int, delay: float, value: float) -> None:
        track, self._count = self._tracks[column], self._count + 1
        track.rows.append(row)
        track.delays.append(delay)
        track.values.append(value)
