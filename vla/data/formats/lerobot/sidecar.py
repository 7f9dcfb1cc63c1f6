"""What Hone keeps beside LeRobot's metadata: the Spec, and a line of metadata for each episode."""

import zlib
from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vla.config import build, dump
from vla.data.columns import EpisodeMetadata
from vla.data.formats.lerobot import names
from vla.data.limits import MAX_EPISODES, path_within, untrusted_json
from vla.errors import HoneError
from vla.files import check_format, read_bytes, to_json, write_json
from vla.spec import Spec

HEADER, LINES = "meta/hone.json", "meta/hone.jsonl"
_FORMAT, _VERSION = "hone-lerobot", 1
_MAX_LINE = 2**24
_CHECKED = ("reward", "done", "terminated", "truncated", "success")


@dataclass(frozen=True)
class SidecarEntry:
    checksum: int
    facts: EpisodeMetadata
    extras: dict[str, tuple[int, ...]]
    """The shape of a row of each extra that this episode has."""

    def to_json(self) -> str:
        return to_json(dump(self, SidecarEntry))


def checksum(columns: Mapping[str, NDArray[Any]], starts: Iterable[float]) -> int:
    """Of an episode's numbers and its video offsets, to detect edits by other tools."""
    total = zlib.crc32(np.array(sorted(starts), "<f8").tobytes())
    for name in (names.ACTION, names.STATE, *(names.OUTCOME[part] for part in _CHECKED)):
        total = zlib.crc32(np.asarray(columns.get(name, ()), "<f4").tobytes(), total)
    return total


def write_header(out: Path, spec: Spec) -> None:
    write_json(out / HEADER, {"format": _FORMAT, "version": _VERSION, "spec": dump(spec, Spec)})


class Sidecar:
    def __init__(self, root: Path) -> None:
        file, self._lines = path_within(root, HEADER), path_within(root, LINES)
        header = check_format(_parse(read_bytes(file), HEADER), _FORMAT, _VERSION, file)
        self.spec = build(Spec, header.get("spec"), f"{HEADER}: spec")
        if not self._lines.is_file():
            raise HoneError(f"{LINES} is missing.")
        self._starts, start = array("q"), 0
        with self._lines.open("rb") as lines:
            while (line := lines.readline(_MAX_LINE)) and len(self._starts) < MAX_EPISODES:
                if line.strip():
                    self._starts.append(start)
                start += len(line)

    def line(self, index: int) -> SidecarEntry | None:
        """None for an episode that has been added since."""
        if index >= len(self._starts):
            return None
        where = f"{LINES}, entry {index + 1}"
        with self._lines.open("rb") as lines:
            lines.seek(self._starts[index])
            return build(SidecarEntry, _parse(lines.readline(_MAX_LINE), where), where)


def _parse(text: str | bytes, where: str) -> Any:
    try:
        return untrusted_json(text)
    except ValueError as error:
        raise HoneError(f"{where} is damaged ({error}).") from error
