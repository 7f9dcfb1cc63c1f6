"""Knows a dataset by its content, wherever it lies, without decoding its frames."""

import hashlib
import os
from pathlib import Path

from vla.data.dataset import Dataset

_DATA = {".safetensors", ".parquet", ".arrow", ".hdf5", ".h5", ".mcap", ".db3", ".zstd"}
_DATA |= {".mp4", ".mkv", ".avi", ".mov", ".webm", ".png", ".jpg", ".jpeg"}
_BLOCKS, _BLOCK_BYTES = 16, 4096


def fingerprint(dataset: Dataset) -> str:
    """Of the Spec, the splits, every number and instruction, and a sample of each file of data."""
    found = hashlib.sha256(repr((dataset.spec, sorted(dataset.splits.items()))).encode())
    for _, episode in dataset.episodes(frames=False):
        words = episode.instruction, episode.instruction_changes
        found.update(ascii((len(episode), words, episode.ending, episode.success)).encode())
        for array in (episode.actions, episode.states, episode.sources, episode.rewards):
            found.update(b"" if array is None else array.tobytes())
    for path in dataset.paths if dataset.spec.cameras else ():
        names = [own.relative_to(path) for own in sorted(path.rglob("*"))]
        shown = [path / own for own in names if not any(p.startswith(".") for p in own.parts)]
        for file in shown or [path]:
            if file.suffix.lower() in _DATA and file.is_file():
                found.update(_sample(file))
    return found.hexdigest()


def _sample(file: Path) -> bytes:
    with file.open("rb") as data:
        size = data.seek(0, os.SEEK_END)
        last = max(size - _BLOCK_BYTES, 0)
        places = sorted({last * block // (_BLOCKS - 1) for block in range(_BLOCKS)})
        return b"%d" % size + b"".join(os.pread(data.fileno(), _BLOCK_BYTES, at) for at in places)
