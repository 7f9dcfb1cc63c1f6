"""Caches a model's replies by a hash of the question: in memory, and optionally in a file."""

import hashlib
import json
import sqlite3
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from vla.errors import HoneError
from vla.files import user_path

T = TypeVar("T")
_TABLE = "hone_replies_1"
_IN_MEMORY = 50_000


def key(*content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def model_fingerprint(folder: Path) -> str:
    """A hash of the paths, sizes and modification times of a model's files."""
    files = sorted(file for file in folder.resolve().iterdir() if file.is_file())
    return key([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])


class LRUCache(Generic[T]):
    """The `limit` values that were used last."""

    def __init__(self, limit: int) -> None:
        self._limit, self._values = limit, OrderedDict[str, T]()

    def get(self, name: str) -> T | None:
        if name in self._values:
            self._values.move_to_end(name)
        return self._values.get(name)

    def put(self, name: str, value: T) -> None:
        self._values[name] = value
        if len(self._values) > self._limit:
            self._values.popitem(last=False)


class ReplyCache:
    """Text by key. Several processes may share the file, and no write is kept in part."""

    def __init__(self, file: str | None = None) -> None:
        self._recent = LRUCache[str](_IN_MEMORY)
        self._file = user_path(file).absolute() if file else None
        if self._file:
            with self._opened() as db:
                db.execute(
                    f"CREATE TABLE IF NOT EXISTS {_TABLE} (key TEXT PRIMARY KEY, value TEXT)"
                )

    def get(self, keys: list[str]) -> dict[str, str]:
        """Those of `keys` that it has."""
        found = {name: value for name in keys if (value := self._recent.get(name)) is not None}
        if self._file and (missing := set(keys) - set(found)):
            with self._opened() as db:
                for name in missing:
                    for (value,) in db.execute(f"SELECT value FROM {_TABLE} WHERE key = ?", [name]):
                        found[name] = value
                        self._recent.put(name, value)
        return found

    def put(self, values: dict[str, str]) -> None:
        for name, value in values.items():
            self._recent.put(name, value)
        if self._file and values:
            with self._opened() as db:
                db.executemany(f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?)", values.items())

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """No connection is kept, so none crosses a thread or a fork."""
        assert self._file
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._file, timeout=60)) as db, db:
                yield db
        except (OSError, sqlite3.Error) as error:
            raise HoneError(
                f"Cannot use {self._file} as a cache ({error}). Set critic.cache to another file."
            ) from error
