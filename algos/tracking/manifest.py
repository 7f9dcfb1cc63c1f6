"""The list of the files that a command wrote, by which `overwrite=true` replaces only those."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from algos.tracking.folder import FINDER
from vla.config import build
from vla.errors import HoneError
from vla.files import check_format, read_json, write_json
from vla.fingerprint import of_file

NAME, FORMAT, VERSION = ".hone-files.json", "hone-files", 1
_BUDGET = 2**22
"""The bytes that are read of each file."""
_IGNORED = re.compile(
    rf"(.*/)?({re.escape(FINDER)}|\.[^/]*\.partial)|\.lock|\.cache/huggingface/.*|{re.escape(NAME)}"
)
"""What a file browser, a crash or an upload to the Hub has left, and the list itself."""


def files_in(folder: Path) -> dict[str, Path]:
    """By their names within it. A link to a folder counts as a file."""
    found = {}
    for parent, folders, names in os.walk(folder, onerror=_raise):
        for path in (Path(parent, name) for name in (*folders, *names)):
            if path.is_symlink() or not path.is_dir():
                found[str(path.relative_to(folder))] = path
    return {name: found[name] for name in sorted(found) if not is_ignored(name)}


def is_ignored(name: str) -> bool:
    return bool(_IGNORED.fullmatch(name))


def write(file: Path, files: Mapping[str, Path]) -> None:
    fingerprints = {name: of_file(path, _BUDGET) for name, path in files.items()}
    write_json(file, {"format": FORMAT, "version": VERSION, "files": fingerprints})


def read(file: Path) -> dict[str, str] | None:
    """None if there is no such list, as where an earlier release or another program wrote."""
    with suppress(HoneError):
        header = check_format(read_json(file), FORMAT, VERSION, file)
        return build(dict[str, str], header.get("files"))
    return None


def is_unchanged(path: Path, fingerprint: str | None) -> bool:
    plain = path.is_file() and not path.is_symlink()
    return bool(fingerprint) and plain and of_file(path, _BUDGET) == fingerprint


def _raise(error: OSError) -> None:
    raise error
