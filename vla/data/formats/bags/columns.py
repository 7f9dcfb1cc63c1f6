"""Which numbers of the chosen topics make the state and the action, and in what order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from vla.data.formats.bags import messages as m
from vla.data.formats.bags.recording import BagColumn, BagContents
from vla.data.formats.bags.topics import TopicMapping
from vla.data.reading import Reading
from vla.errors import HoneError, suggest


@dataclass(frozen=True)
class BagColumns:
    mapping: TopicMapping
    state: tuple[BagColumn, ...]
    action: tuple[BagColumn, ...]

    @staticmethod
    def of(contents: BagContents, mapping: TopicMapping, reading: Reading) -> "BagColumns":
        """As the first bag has them. The others are matched to it by name."""
        found = {topic: [*contents.names[topic]] for topic in (*mapping.state, *mapping.action)}
        for topic, names in found.items():
            if not names:
                raise _lacks(contents, f"numbers on {topic}")
            if topic in mapping.state:
                names[:] = [name for name in names if not name.endswith(m.VELOCITY)] or names
        jointed = [topic for topic in found if mapping.kinds[topic] in m.JOINTS]
        known = [*dict.fromkeys(_joint(name) for topic in jointed for name in found[topic])]
        for joint in reading.bag.joints or ():
            if joint not in known:
                raise HoneError(f"read.bag.joints: no joint {joint!r}. {suggest(joint, known)}")
        order = {joint: index for index, joint in enumerate(reading.bag.joints or known)}

        def pick(topics: Sequence[str], part: str) -> tuple[BagColumn, ...]:
            columns = [BagColumn(topic, name) for topic in topics for name in found[topic]]
            columns = [c for c in columns if c.topic not in jointed or _joint(c.name) in order]
            if not columns:
                raise HoneError(
                    f"read.bag.joints leaves nothing of {', '.join(topics)}. Name one of its "
                    f"joints, or another topic with read.{part}="
                )
            if not reading.bag.joints:
                return tuple(sorted(columns, key=lambda c: (topics.index(c.topic), rank(c))))
            joints = iter(sorted((c for c in columns if c.topic in jointed), key=rank))
            return tuple(next(joints) if c.topic in jointed else c for c in columns)

        def rank(column: BagColumn) -> int:
            return order[_joint(column.name)] if column.topic in jointed else 0

        return BagColumns(mapping, pick(mapping.state, "state"), pick(mapping.action, "action"))

    def require(self, contents: BagContents) -> None:
        """Raise unless a bag has all that is needed."""
        for column in self.observed:
            if not contents.count(column):
                what = f"{column.name!r} on" if contents.names[column.topic] else "messages on"
                raise _lacks(contents, f"{what} {column.topic}")
        if not any(map(contents.count, self.action)):
            raise _lacks(contents, f"commands on {', '.join(self.mapping.action)}")

    @property
    def observed(self) -> tuple[BagColumn, ...]:
        return (*self.state, *map(BagColumn, self.mapping.cameras.values()))

    def names(self, columns: Sequence[BagColumn]) -> tuple[str, ...]:
        """A joint's own, unless two topics have it. Otherwise as in "tool/pose.qw"."""
        counts = Counter(column.name for column in columns)
        return tuple(
            name
            if self.mapping.kinds[topic] in m.JOINTS and counts[name] == 1
            else f"{topic.strip('/')}.{name}".removesuffix(".data")
            for topic, name in columns
        )

    def is_velocity(self, column: BagColumn) -> bool:
        return self.mapping.kinds[column.topic] in m.TWISTS or column.name.endswith(m.VELOCITY)

    def measured(self, column: BagColumn) -> BagColumn | None:
        """The part of the state that `column` is, or that it commands."""
        if column in self.state:
            return column
        joints = [other for other in self.state if self.mapping.kinds[other.topic] in m.JOINTS]
        same = [other for other in joints if other.name == column.name]
        return same[0] if len(same) == 1 and self.mapping.kinds[column.topic] in m.JOINTS else None


def _joint(name: str) -> str:
    return name.removesuffix(m.VELOCITY)


def _lacks(contents: BagContents, what: str) -> HoneError:
    why = f" ({contents.faults[0][1]})" if contents.faults else ""
    return HoneError(
        f"it has no {what}{why}. Choose what it has, with read.state=, read.action=, read.cameras "
        "or read.bag.joints="
    )
