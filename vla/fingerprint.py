"""Fingerprints files by their content, wherever they are, in about a second at any size."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

_BUDGET = 2**28
"""The bytes that are read for one fingerprint. Files that are more than that are sampled."""
_MAX_READ = 8192
"""The most files that are read. Any more count only by their names and sizes."""
_BLOCK = 4096


def of_files(files: Mapping[str, Path]) -> str:
    """A hash of their names, which are the keys, and their content. Small files are read whole."""
    sizes = {name: files[name].stat().st_size for name in sorted(files)}
    found = hashlib.sha256(ascii(sizes).encode())
    chosen = [*sizes][:: -(-len(sizes) // _MAX_READ) or 1]
    left = _BUDGET
    for done, name in enumerate(sorted(chosen, key=sizes.__getitem__)):
        share = left // (len(chosen) - done)
        found.update(of_file(files[name], share).encode())
        left -= min(share, sizes[name])
    return found.hexdigest()[:32]


def of_file(file: Path, budget: int) -> str:
    """A hash of all its bytes, if they are at most `budget`.

    Otherwise of its size, its two ends, where formats keep their indices, and evenly spaced blocks.
    """
    with file.open("rb") as data:
        if (size := os.fstat(data.fileno()).st_size) <= budget:
            return hashlib.file_digest(data, "sha256").hexdigest()[:32]
        end = min(budget // 4, 2**22)
        count = min(budget // 2 // _BLOCK, 2048)
        block = min(budget // 2 // max(count, 1), 16 * _BLOCK)
        spans = [(0, end), (size - end, end), *((size * n // count, block) for n in range(count))]
        found = hashlib.sha256(b"%d" % size)
        for at, length in spans:
            found.update(os.pread(data.fileno(), length, at))
    return found.hexdigest()[:32]
