"""An RLDS dataset, such as those of Open X-Embodiment. Each record of a shard is an episode."""

import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from vla.data import names
from vla.data.dataset import DeclaredStats
from vla.data.formats import tables
from vla.data.formats.rlds.features import STEPS, declared_features
from vla.data.formats.rlds.records import Shard, parse_example
from vla.data.formats.table_reader import TableDataset
from vla.data.formats.tables import TEXT, Dialect, EpisodeTable, LazyColumn, dig, under
from vla.data.limits import MAX_EPISODES, path_within, require_size
from vla.errors import HoneError

INFO, FEATURES = "dataset_info.json", "features.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_TOOL = ("action/world_vector", "action/rotation_delta")
"""With a gripper, Open X-Embodiment's usual action."""
_STOP = "action/terminate_episode"
_TRUNCATED = "is_last without is_terminal"
_ROLES = {
    "reward": ("reward",),
    "terminated": ("is_terminal",),
    "truncated": (_TRUNCATED,),
    "success": ("success", "episode_metadata/success"),
    "instruction": (
        "language_instruction",
        "observation/natural_language_instruction",
        "natural_language_instruction",
        "observation/language_instruction",
    ),
}


class RldsDataset(TableDataset):
    def _index(self) -> None:
        with tables.prefix_errors(self.path / FEATURES):
            self._declare(tables.read_metadata(path_within(self.path, FEATURES)))
        with tables.prefix_errors(self.path / INFO):
            listed = [*self._listed(tables.read_metadata(path_within(self.path, INFO)))]
            if (total := sum(shard.count for *_, shard in listed)) > MAX_EPISODES:
                raise HoneError(f"it lists {total:,} episodes, and the limit is {MAX_EPISODES:,}")
        self.declared = DeclaredStats(total)
        labels: list[str] = []
        self._shards: list[Shard] = []
        for split, first, shard in listed:
            if os.path.isfile(shard.path):
                self._shards.append(shard)
                numbers = range(len(labels), len(labels) + shard.count)
                self.splits.setdefault(split, []).extend(numbers)
                labels += [f"{split} episode {first + at}" for at in range(shard.count)]
        self.labels = labels
        self._firsts = [0, *accumulate(shard.count for shard in self._shards)]
        if absent := [shard.path.name for *_, shard in listed if not os.path.isfile(shard.path)]:
            if not labels:
                raise HoneError(
                    f"{self.path} lacks its shards, such as {absent[0]}. Download some."
                )
            self.notes.append(
                f"Only {len(labels):,} of the {total:,} episodes that it lists have a shard. The "
                f"first that is missing is {absent[0]}."
            )

    def _listed(self, info: dict[str, Any]) -> Iterator[tuple[str, int, Shard]]:
        """Each shard, with its split and the number there of its first episode."""
        if (kind := info.get("fileFormat", "tfrecord")) != "tfrecord":
            raise HoneError(f"its fileFormat is {kind!r}. Build it with --file_format=tfrecord")
        for split in sorted(info.get("splits", ()), key=lambda one: dig(one, "name") != "train"):
            counts = [*map(int, dig(split, "shardLengths") or ())]
            if not counts or min(counts) < 0:
                raise HoneError("one of its splits has no shardLengths. Restore it from a copy")
            digits = max(len(str(len(counts))), 5)
            fields = {"DATASET": info["name"], "SPLIT": split["name"], "FILEFORMAT": kind}
            fields["NUM_SHARDS"] = f"{len(counts):0{digits}}"
            for at, first in enumerate([0, *accumulate(counts[:-1])]):
                fields["SHARD_INDEX"] = f"{at:0{digits}}"
                fields["SHARD_X_OF_Y"] = f"{at:0{digits}}-of-{fields['NUM_SHARDS']}"
                name = str(split.get("filepathTemplate") or _TEMPLATE)
                for key, value in fields.items():
                    name = name.replace(f"{{{key}}}", value)
                yield split["name"], first, Shard(path_within(self.path, name), counts[at])

    def _declare(self, declared: dict[str, Any]) -> None:
        found = dict(declared_features(declared))
        self._features = {name: feature for name, feature in found.items() if feature}
        steps = {k.removeprefix(STEPS): v for k, v in self._features.items() if k.startswith(STEPS)}
        if not steps:
            raise HoneError(
                "it declares no `steps`, so it is not RLDS, or is in an older form than TFDS 4.5's"
            )
        numeric = {name: feature for name, feature in steps.items() if feature.dtype != TEXT}
        vectors = [
            name
            for name, feature in numeric.items()
            if under(name, "observation") and len(feature.shape) < 2
            if not re.search("embedding|instruction", name)
        ]
        self._actions = [
            name for name in numeric if names.words(name)[:1] in (["action"], ["actions"])
        ]
        odd = [name for name, feature in found.items() if not feature and name.startswith(STEPS)]
        notes = [f"Features of a kind that is not read: {', '.join(odd)}."] * bool(odd)
        action = self._default_action() if self.reading.action is None else ()
        if action and _STOP in numeric:
            notes.append(f"{_STOP} is no command to the robot, and is left out of the action.")
        self._dialect = Dialect(
            "RLDS",
            "observation",
            state=self._default_state(vectors, "observation", ("state", "proprio")),
            action=action,
            roles=_ROLES,
            notes=notes,
        )

    def _default_action(self) -> tuple[str, ...]:
        """A dictionary has no order, so only the usual one is joined unasked."""
        parts = [name for name in self._actions if under(name, "action") and name != _STOP]
        grippers = [name for name in parts if names.names_gripper(name)]
        usual = [*(name for name in _TOOL if name in parts), *grippers[:1]]
        if len(parts) == 1 or (parts and len(usual) == len(parts)):
            return tuple(usual or parts)
        raise HoneError(
            "its action is not one vector. Name the parts that the robot takes, in order, with "
            f"read.action=[...], from: {', '.join(self._actions) or 'its steps'}"
        )

    def _table(self, number: int) -> EpisodeTable:
        at = bisect_right(self._firsts, number) - 1
        shard = self._shards[at]
        example = parse_example(shard.record(number - self._firsts[at]))
        note = f"{shard.path.name} has more episodes than {INFO} lists. Those are not read."
        self.notes += [note] * (shard.has_more and note not in self.notes)
        stored = {k: v.column(k, example[k]) for k, v in self._features.items() if k in example}
        found = {k.removeprefix(STEPS): v for k, v in stored.items() if k.startswith(STEPS)}
        require_size(rows := max(map(len, found.values()), default=0))
        for name, column in stored.items():
            if not name.startswith(STEPS) and column.shape == (1,):
                found.setdefault(name, _repeated(column, rows))
        first, last, terminal = (
            _flags(found, f"is_{x}", rows) for x in ("first", "last", "terminal")
        )
        if (joins := np.flatnonzero(last[:-1] & first[1:])).size:
            raise HoneError(f"is_first begins another episode within it, at step {joins[0] + 1}")
        if "is_terminal" in found:
            found[_TRUNCATED] = LazyColumn.of(last & ~terminal)
        actions = [found[name] for name in self._actions if name in found]
        if rows > 1 and last[-1] and actions and all(_is_filler(x, rows) for x in actions):
            found = _without_last_action(found, rows)
            note = "A last step whose action is all zeros is read as the final observation."
            self.notes += [note] * (note not in self.notes)
        return EpisodeTable(found, self._dialect)


def _repeated(column: LazyColumn, rows: int) -> LazyColumn:
    return replace(column, shape=(rows,), read=lambda a, b: column.read(0, 1).repeat(b - a))


def _flags(found: dict[str, LazyColumn], name: str, rows: int) -> Any:
    column = found.get(name)
    if column is None or not column.numeric or (len(column), column.width) != (rows, 1):
        return np.zeros(rows, np.bool_)
    return column.read(0, rows).ravel() != 0


def _is_filler(action: LazyColumn, rows: int) -> bool:
    return len(action) == rows and not np.nan_to_num(action.read(rows - 1, rows)).any()


def _without_last_action(found: dict[str, LazyColumn], rows: int) -> dict[str, LazyColumn]:
    """RLDS pads the final observation to a step. Its outcome belongs to the action before."""
    cut = dict(found)
    for name, column in found.items():
        if len(column) != rows:
            continue
        outcome = re.search(r"(reward|success|is_terminal)$", name)
        if outcome and column.numeric and column.width == 1:
            values = column.read(0, rows).copy()
            values[-2] += np.nan_to_num(values[-1])
            cut[name] = LazyColumn.of(values[:-1])
        elif not under(name, "observation"):
            cut[name] = column.window(0, rows - 1)
    return cut
