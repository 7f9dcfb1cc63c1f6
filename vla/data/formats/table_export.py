"""Shared code of the HDF5 and Minari writers, and the metadata that only Hone reads back."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from vla.config import build, dump
from vla.data.columns import EpisodeMetadata
from vla.data.episode import Episode
from vla.data.formats.tables import parsed, text
from vla.data.reading import Reading
from vla.files import check_format, to_json
from vla.spec import Spec
from vla.words import counted

FORMAT, VERSION = "hone-tables", 1


@dataclass(frozen=True)
class ExportHeader:
    """Hone's metadata of a whole export."""

    spec: Spec
    state: tuple[str, ...]
    """The columns that are joined into it."""
    cameras: dict[str, str]
    """Hone's name -> column."""
    gamma: float

    def to_json(self) -> str:
        return to_json({"format": FORMAT, "version": VERSION, "header": dump(self, ExportHeader)})

    @staticmethod
    def from_json(source: str, path: Path) -> "ExportHeader":
        data = check_format(parsed(source, "its Hone metadata"), FORMAT, VERSION, path)
        return build(ExportHeader, data.get("header"), "hone")


@dataclass(frozen=True)
class EpisodeHeader:
    """Hone's metadata of one episode. `steps` shows if another tool has cut it since."""

    steps: int
    facts: EpisodeMetadata

    @staticmethod
    def json_of(episode: Episode) -> str:
        header = EpisodeHeader(len(episode), EpisodeMetadata.of(episode))
        return to_json(dump(header, EpisodeHeader))


def restored(plain: Episode, kept: str, reading: Reading) -> Episode:
    """The columns win, since another tool may have edited them. The metadata marks padding."""
    found = build(EpisodeHeader, parsed(kept, "its Hone metadata"), "hone")
    if found.steps != len(plain):
        return plain
    facts = found.facts
    same_instruction = text(storable(facts.instruction)) == plain.instruction
    no_ending = facts.ending == "unknown" and plain.ending != "terminated"
    no_label = facts.success is None and not (plain.success or reading.success)
    no_end = facts.last_state is None or len(plain.states) == len(plain)
    rewarded = plain.rewards is not None and bool(plain.rewards.any())
    return replace(
        facts,
        instruction=facts.instruction if same_instruction else plain.instruction,
        ending="unknown" if no_ending else plain.ending,
        success=None if no_label else plain.success,
        policy_version=plain.policy_version,
        rewards=facts.rewards or rewarded or reading.reward is not None,
        last_state=None if no_end else tuple(plain.states[-1].tolist()),
    ).restore(plain)


def storable(string: str) -> str:
    """HDF5's strings are UTF-8, and end at a zero."""
    return string.replace("\0", " ").encode(errors="replace").decode()


def instruction_rows(episode: Episode, count: int) -> list[str]:
    """For its first `count` steps."""
    return [storable(text) for text in episode.instructions_at(range(count))]


def subtask_rows(episode: Episode, count: int) -> list[str]:
    """For its first `count` steps."""
    return [storable(text) for text in episode.subtasks_at(range(count))]


def keys(names: Iterable[str]) -> list[str]:
    """A name that HDF5 takes for each of `names`, and no two alike."""
    made: list[str] = []
    for name in names:
        key = re.sub(r"[^\w.-]+", "_", name).strip("_.") or "unnamed"
        while key in made:
            key += "_"
        made.append(key)
    return made


def all_states(episode: Episode) -> NDArray[np.float32]:
    """[T + 1, S]. If the last is unknown, the one before is repeated."""
    return episode.states[np.arange(len(episode) + 1).clip(max=len(episode.states) - 1)]


class ExportWarnings:
    """Counts what a format cannot represent, over the episodes that are written."""

    def __init__(self, no_ending: str) -> None:
        self.dropped: set[str] = set()
        """The extras that are not kept."""
        self._no_ending, self._counts = no_ending, Counter[str]()

    def add(self, episode: Episode) -> None:
        sparse = 0 < len(episode.frame_steps) < len(episode.states)
        no_last = len(episode.states) == len(episode)
        found = {
            "Unknown rewards are written as 0": episode.rewards is None,
            "An unknown success is written as false": episode.success is None,
            f"An unknown ending is written as {self._no_ending}": episode.ending == "unknown",
            "An unknown last observation repeats the one before": no_last,
            "A step with no frame of its own repeats the one before": sparse,
        }
        self._counts.update(what for what, happened in found.items() if happened)

    def extras(self, episode: Episode) -> dict[str, NDArray[Any]]:
        """Those that are numbers with a row for each action, by their columns' names."""
        kept = {}
        for name, rows in episode.extras.items():
            if rows.shape[:1] == (len(episode),) and rows.size and rows.dtype.kind in "biuf":
                kept[f"extras/{quote(name, safe='')}"] = rows
            else:
                self.dropped.add(name)
        return kept

    def notes(self) -> list[str]:
        notes = [f"{what} ({counted(n, 'episode')})." for what, n in self._counts.items()]
        if self.dropped:
            names = ", ".join(sorted(self.dropped))
            notes.append(f"Left out, since they lack numbers at some steps: the extras {names}.")
        return notes
