"""Files that are never half-written, and are read as people really save them."""

import codecs
import json
import math
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from vla.errors import HoneError

PARTIAL = ".partial"
"""The ending of a file that is still being written. After a crash it is rubbish."""
_MAX_TEXT = 16 * 2**20


def user_path(*parts: str | os.PathLike[str]) -> Path:
    """A path as a user gave it, with any ~ written out."""
    try:
        return Path(*parts).expanduser()
    except RuntimeError as error:
        raise HoneError(
            f"Cannot find the home folder in {Path(*parts)}. Write it as in ~/runs, or in full."
        ) from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a name to write to. It takes the place of `path` only if the block ends well."""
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
    """The same for a folder, which `path` may be already only if it is empty."""
    partial = path.resolve().parent / f".{path.resolve().name}.{os.getpid()}{PARTIAL}"
    try:
        partial.mkdir(parents=True)
        yield partial
        partial.replace(path.resolve())
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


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


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or UTF-32 with or without a mark, or else Windows-1252; any line endings."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_TEXT + 1)
    except OSError as error:
        raise HoneError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > _MAX_TEXT:
        raise HoneError(f"{path} is over {_MAX_TEXT >> 20} MB, too big for text. Check the path.")
    guess = json.detect_encoding(data)
    for encoding in (guess, "cp1252") if guess == "utf-8" else (guess,):
        with suppress(UnicodeDecodeError):
            text = codecs.decode(data, encoding)
            return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    raise HoneError(f"{path} is not text. Save it as UTF-8.")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise HoneError(f"{path} is damaged: {error}. Restore it from a copy.") from error


def read_yaml(path: Path, *, all_text: bool = False) -> Any:
    """With `all_text`, "no" and "1.0" stay words. A key that is given twice is an error."""
    return parse_yaml(read_text(path), path, all_text=all_text)


def parse_yaml(text: str, path: Path, *, all_text: bool = False) -> Any:
    """`path` is the file to blame."""
    # Text copied from a web page has no-break spaces where YAML needs plain ones.
    text = re.sub(r"(?m)(^|[:,-])[ \xa0]+", lambda m: m[0].replace("\xa0", " "), text)
    loader = yaml.BaseLoader if all_text else yaml.SafeLoader
    try:
        documents = list(yaml.compose_all(text, loader))
        _refuse_repeats(documents, path, set())
        found = [document for document in yaml.load_all(text, loader) if document]
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or " ".join(str(error).split())
        raise HoneError(
            f"{path}{f', line {mark.line + 1},' if mark else ''} is not valid YAML: {problem}. "
            "Write `key: value`, indent with spaces, and put quotes around text with ': ' in it."
        ) from error
    if len(found) > 1:
        raise HoneError(f"{path} holds {len(found)} YAML documents. Remove the --- between them.")
    return found[0] if found else None


def _refuse_repeats(nodes: list[yaml.Node], path: Path, seen: set[int]) -> None:
    for node in nodes:
        if id(node) in seen or isinstance(node, yaml.ScalarNode):
            continue
        seen.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            _refuse_repeats(node.value, path, seen)
            continue
        keys: set[str] = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in keys:
                line = key.start_mark.line + 1
                raise HoneError(f"{path}, line {line}, repeats {key.value!r}. Keep one of them.")
            keys.add(str(key.value))
            _refuse_repeats([value], path, seen)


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
