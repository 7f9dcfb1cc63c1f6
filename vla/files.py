"""Atomic writes, file locks, and strict readers of text, JSON and YAML."""

import fcntl
import io
import json
import math
import os
import shutil
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import yaml

from vla.errors import HoneError
from vla.yaml_loader import MAX_BYTES, MAX_DEPTH, MAX_NODES, Loader

PARTIAL = ".partial"
"""The ending of a file that is still being written. After a crash it can be deleted."""
_MAX_TEXT = 16 * 2**20
_NESTED = (dict, list)


def user_path(*parts: str | os.PathLike[str]) -> Path:
    """A path as a user gave it, with any ~ expanded."""
    try:
        return Path(*parts).expanduser()
    except RuntimeError as error:
        raise HoneError(
            f"Cannot find the home folder in {Path(*parts)}. Write it as in ~/runs, or in full."
        ) from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a name to write to. It replaces `path` only if the block raises nothing."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """As `atomic`, for a folder. If `path` exists, it must be empty."""
    partial = path.resolve().parent / f".{path.resolve().name}.{os.getpid()}{PARTIAL}"
    try:
        partial.mkdir(parents=True)
        yield partial
        partial.replace(path.resolve())
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


class FileLock:
    """An exclusive `flock` on a file, which is created if need be, or on a folder.

    It is held until `close`, or until the process dies. With `wait=False`, a lock that another
    process holds raises BlockingIOError.
    """

    def __init__(self, path: Path, *, wait: bool = True) -> None:
        self.fd = os.open(path, os.O_RDONLY if path.is_dir() else os.O_WRONLY | os.O_CREAT, 0o666)
        self.close = weakref.finalize(self, os.close, self.fd)
        self.held = True
        """False on a file system without locks, as some clusters have. That is no error."""
        try:
            fcntl.flock(self.fd, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise
        except OSError:
            self.held = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def cannot_write(path: Path, error: OSError) -> HoneError:
    return HoneError(
        f"Cannot write {path}: {error.strerror or error}. Free some space, or choose another place."
    )


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, data: object) -> None:
    write_text(path, to_json(data, indent=2) + "\n")


def to_json(data: object, indent: int | None = None) -> str:
    """Strict JSON, which any reader accepts: a number that is not finite becomes null."""

    def strict(value: object) -> object:
        if isinstance(value, Mapping):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [strict(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(strict(data), indent=indent)


def refuse_lfs_pointer(head: bytes, name: str) -> None:
    """Raise if the file that begins with `head` is what a clone without Git LFS leaves."""
    if head.startswith(b"version https://git-lfs"):
        raise HoneError(f"{name} is only a Git LFS pointer. Run `git lfs pull`")


def refuse_lfs_file(file: Path, name: str = "") -> None:
    """Raise if `file`, which could not be parsed, is a Git LFS pointer."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as data:
                refuse_lfs_pointer(data.read(40), name or str(file))


def read_bytes(path: Path, limit: int = _MAX_TEXT) -> bytes:
    """The bytes of a text file, up to a size limit."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise HoneError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > limit:
        raise HoneError(f"{path} is over the limit of {limit >> 20} MB. Check the path.")
    refuse_lfs_pointer(data, str(path))
    return data


def read_text(path: Path) -> str:
    """UTF-8, with any line endings."""
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise _not_utf8(path) from error
    if "\0" in text:
        raise _not_utf8(path)
    return text


def read_json(path: Path) -> Any:
    try:
        return parse_json(read_bytes(path))
    except UnicodeDecodeError as error:
        raise _not_utf8(path) from error
    except ValueError as error:
        raise HoneError(f"{path} is damaged: {error}. Repair it, or restore a copy.") from error


def parse_json(data: str | bytes, without: str | None = None) -> Any:
    """Raises ValueError, also for a key that has two values and for nesting beyond the limit.

    The key `without` is left out of every object.
    """
    too_deep = ValueError(f"it is nested over {MAX_DEPTH} deep")
    try:
        found = json.loads(
            data,
            object_pairs_hook=lambda pairs: _unique_keys([p for p in pairs if p[0] != without]),
        )
    except RecursionError as error:
        raise too_deep from error
    level = [found] if isinstance(found, _NESTED) else []
    for _ in range(MAX_DEPTH):
        parts = (node.values() if isinstance(node, dict) else node for node in level)
        if not (level := [item for part in parts for item in part if isinstance(item, _NESTED)]):
            return found
    raise too_deep


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    for key, value in pairs if len(found) < len(pairs) else ():
        if value is not found[key] and value != found[key]:
            raise ValueError(f"it repeats {key!r}, with two values")
    return found


def read_yaml(
    path: Path, *, all_text: bool = False, max_nodes: int = MAX_NODES, without: str = ""
) -> Any:
    """With `all_text`, "no" and "1.0" stay strings. Matches of the regex `without` are dropped."""
    data, found = read_bytes(path, MAX_BYTES), list[Any]()
    try:
        loader = Loader(data, str(path), all_text=all_text, max_nodes=max_nodes, without=without)
        while loader.check_data():
            found += filter(None, [loader.get_data()])
    except yaml.reader.ReaderError as error:
        raise _not_utf8(path) from error
    # The last three are how PyYAML fails on a value that does not fit its tag.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or " ".join(str(error).split())
        raise HoneError(
            f"{path}{f', line {mark.line + 1},' if mark else ''} is not valid YAML: {problem}. "
            "Write `key: value`, indent with spaces, and put quotes around text with ': ' in it."
        ) from error
    if len(found) > 1:
        raise HoneError(f"{path} holds {len(found)} YAML documents. Remove the --- between them.")
    return found[0] if found else None


def _not_utf8(path: Path) -> HoneError:
    return HoneError(
        f"{path} is not text in UTF-8, or has control characters. Save it again as UTF-8: editors "
        'offer that under Save As, and spreadsheets as "CSV UTF-8".'
    )


def check_format(header: object, name: str, version: int, path: Path) -> dict[str, Any]:
    """`header`, if it says that its file is a `name` of a version up to `version`."""
    if not isinstance(header, dict) or header.get("format") != name:
        raise HoneError(f"{path} is not a {name} file. Check the path.")
    if not isinstance(found := header.get("version"), int):
        raise HoneError(f"{path} has version {found!r}. Write a whole number, with no quotes.")
    if not 1 <= found <= version:
        raise HoneError(
            f"{path} has {name} version {found!r}, and this Hone reads up to {version}. "
            "Upgrade hone-vla."
        )
    return header
