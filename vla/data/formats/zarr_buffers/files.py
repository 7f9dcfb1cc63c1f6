"""The files of a zarr store, which is a folder or a ZIP archive."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from vla.data.limits import path_within
from vla.errors import HoneError
from vla.files import refuse_lfs_file

METADATA = (".zarray", "zarr.json")
MAX_BYTES = 2**30
"""Of one chunk, stored or decoded."""
_ENDS = re.compile(r"((?:.*/)?)meta/episode_ends/(?:\.zarray|zarr\.json)")
_MAX_NESTING = 4


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        if not (file := path_within(self._path, name)).is_file():
            return None
        _require_small(name, file.stat().st_size)
        return file.read_bytes()

    def nodes(self, group: str) -> Iterator[str]:
        """The paths under `group` that may be arrays."""
        for entry in sorted(os.listdir(folder := path_within(self._path, group))):
            if not entry.startswith(".") and (folder / entry).is_dir():
                yield (path := f"{group}/{entry}")
                is_array = (folder / entry / ".zarray").exists() or (folder / entry / "c").exists()
                if not is_array and path.count("/") < _MAX_NESTING:
                    yield from self.nodes(path)

    def close(self) -> None:
        """It holds no file open."""


class Archive:
    """The store is at its top, or in one folder of it."""

    def __init__(self, path: Path) -> None:
        try:
            self._zip = zipfile.ZipFile(path)
        except zipfile.BadZipFile as error:
            refuse_lfs_file(path, "it")
            raise HoneError("it is cut off, or is no ZIP archive. Copy it again") from error
        roots = {found[1] for found in map(_ENDS.fullmatch, self._zip.namelist()) if found}
        if len(roots) != 1:
            self.close()
            raise HoneError(
                f"it holds {len(roots) or 'no'} zarr replay buffers (meta/episode_ends). Unzip it, "
                "and give the folder of one dataset"
            )
        self._root = roots.pop()

    def read(self, name: str) -> bytes | None:
        try:
            entry = self._zip.getinfo(self._root + name)
        except KeyError:
            return None
        _require_small(name, entry.file_size)
        try:
            return self._zip.read(entry)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise HoneError(f"{name} is damaged ({error})") from error

    def nodes(self, group: str) -> Iterator[str]:
        within = (name for name in self._zip.namelist() if name.startswith(f"{self._root}{group}/"))
        paths = {name.rpartition("/")[0] for name in within if name.endswith(METADATA)}
        return iter(sorted({path.removeprefix(self._root) for path in paths} - {group}))

    def close(self) -> None:
        self._zip.close()


def _require_small(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise HoneError(f"{name} is over {MAX_BYTES >> 30} GiB. Save it in smaller chunks")
