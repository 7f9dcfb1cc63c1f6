"""A bag's files, and their messages in the order in which they were written.

rosbags turns a bag's own message definitions into Python and runs that, if it is asked to register
them. It never is: messages are parsed by the standard definitions that come with rosbags.
"""

import re
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import quote

from backports import zstd
from rosbags.interfaces import Connection
from rosbags.rosbag2.storage_mcap import McapReader
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Reader
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from vla.data.formats.opening import BAG_FILE
from vla.data.limits import path_within
from vla.errors import HoneError
from vla.files import read_yaml, refuse_lfs_file

METADATA, MAX_VERSION = "metadata.yaml", 9
MAX_MESSAGE_BYTES, MAX_FILE_BYTES = 2**28, 64 * 2**30
"""Of what was compressed, once it is unpacked."""
_ZSTD = b"\x28\xb5\x2f\xfd"
_REINDEX = "Remove it, or make it anew with `ros2 bag reindex`"


class Topic(NamedTuple):
    kind: str
    messages: int


class Message(NamedTuple):
    topic: str
    file: int
    logged: int
    """The bag's own time for it, in nanoseconds."""
    data: bytes


class Bag:
    """One recording, in one file or split over several. One file at a time is open."""

    def __init__(self, path: Path) -> None:
        self.path, self.files = path, [path]
        self.topics: dict[str, Topic] = {}
        self.declared: int | None = None
        """The number of messages, by its metadata."""
        self.span = (0, 0)
        """The times of its first message and its last."""
        self._open: tuple[Path, McapReader | Sqlite3Reader] | None = None
        self._scratch: TemporaryDirectory[str] | None = None

    def scan(self) -> None:
        """Find its files and topics."""
        if self.path.is_dir():
            self.files, self.declared = _listed(self.path)
        self.topics, times = {}, []
        for file in self.files:
            with _read_errors(file):
                storage = self._storage(file)
            times += [storage.metadata.start_time, storage.metadata.end_time]
            for connection in storage.connections:
                kind, count = self.topics.get(connection.topic, (_kind(connection), 0))
                if kind == _kind(connection) or not count:
                    topic = Topic(_kind(connection), count + connection.msgcount)
                    self.topics[connection.topic] = topic
        self.span = times[0], times[-1]

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        for file in range(len(self.files)):
            yield from self.between(topics, file)

    def between(
        self, topics: Collection[str], file: int, span: tuple[int, int] | None = None
    ) -> Iterator[Message]:
        """Those of one file, from the first time of `span` to the last.

        They are not sorted by time: that would shuffle two runs together, where a bag was recorded
        in simulation time and the simulator was reset.
        """
        with _read_errors(self.files[file]):
            storage = self._storage(self.files[file])
            wanted = {
                c.id: c
                for c in storage.connections
                if c.topic in topics and _kind(c) == self.topics[c.topic].kind
            }
            rows: Iterator[Any]
            if isinstance(storage, McapReader):
                limits = (span[0], span[1] + 1) if span else (None, None)
                found = storage.messages_scan(wanted.values(), *limits) if wanted else ()
                rows = ((connection.id, logged, data) for connection, logged, data in found)
            else:
                assert storage.dbconn
                within = "AND id IN (SELECT id FROM messages WHERE timestamp BETWEEN ? AND ?)"
                rows = storage.dbconn.execute(
                    "SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN "
                    f"({','.join('?' * len(wanted))}) {within if span else ''} ORDER BY id",
                    (*wanted, *(span or ())),
                )
            lacking = 0 if span else sum(connection.msgcount for connection in wanted.values())
            for number, logged, data in rows:
                if not isinstance(data, bytes) or not 0 <= logged < 2**63 - 1:
                    raise ValueError("a message has no data, or an impossible time")
                lacking -= 1
                yield Message(wanted[number].topic, file, int(logged), data)
            if lacking > 0:
                raise ValueError(f"{lacking:,} of the messages that it lists are not there")

    def close(self) -> None:
        """It opens again when it is next read."""
        self._release()
        if self._scratch:
            self._scratch.cleanup()
            self._scratch = None

    def _release(self) -> None:
        if self._open:
            self._open[1].close()
            self._open = None

    def _storage(self, file: Path) -> McapReader | Sqlite3Reader:
        if not self._open or self._open[0] != file:
            self._release()
            plain = self._unpacked(file) if file.suffix.lower() == ".zstd" else file
            # rosbags puts an SQLite file's path into a URI as it is.
            storage = (
                McapReader(plain)
                if plain.suffix.lower() == ".mcap"
                else Sqlite3Reader(Path(quote(bytes(plain.absolute()))))
            )
            storage.open()
            self._open = file, storage
            if isinstance(storage, Sqlite3Reader) and storage.dbconn:
                page = storage.dbconn.pragma("page_size")
                if plain.stat().st_size % page:  # SQLite would fill it up with zeros.
                    raise ValueError("it ends within a page")
        return self._open[1]

    def _unpacked(self, file: Path) -> Path:
        self._scratch = self._scratch or TemporaryDirectory(prefix="hone-bag-")
        plain = Path(self._scratch.name, f"{self.files.index(file)}{Path(file.stem).suffix}")
        if not plain.exists():
            with zstd.open(file) as packed, plain.with_suffix("").open("wb") as out:
                while block := packed.read(2**20):
                    if out.write(block) + out.tell() > MAX_FILE_BYTES:
                        raise HoneError(
                            f"{file} unpacks to over {MAX_FILE_BYTES >> 30} GiB. Unpack it with "
                            "`zstd -d`, and give that file."
                        )
            plain.with_suffix("").rename(plain)
        return plain


def find(path: Path) -> Iterator[tuple[Bag, HoneError | None]]:
    """Each bag at `path`, scanned, or with the reason why it could not be."""
    places = [path]
    if path.is_dir() and not (path / METADATA).is_file():
        # A recorder that was killed leaves its files, and no metadata.
        places = [index.parent for index in path.glob(f"*/{METADATA}")]
        loose = [file for file in (*path.glob("*"), *path.glob("*/*")) if file.parent not in places]
        places += [file for file in loose if BAG_FILE.fullmatch(file.name) and file.is_file()]
        places = [place for place in places if not place.relative_to(path).parts[0].startswith(".")]
    last: Bag | None = None
    for place in sorted(places, key=lambda p: re.sub(r"\d+", lambda m: m[0].zfill(20), str(p))):
        bag, fault = Bag(place), None
        try:
            bag.scan()
        except HoneError as error:
            fault = error
        finally:
            bag.close()
        if last and not fault and _continues(last, bag):
            last.files, last.span = last.files + bag.files, (last.span[0], bag.span[1])
            for name, (kind, count) in bag.topics.items():
                last.topics[name] = Topic(kind, count + last.topics.get(name, (kind, 0))[1])
            continue
        last = None if fault else bag
        yield bag, fault


def parse(data: bytes, kind: str) -> Any:
    """The message of a standard type that `data` holds."""
    try:
        if data.startswith(_ZSTD):
            data = zstd.ZstdDecompressor().decompress(data, MAX_MESSAGE_BYTES)
        if data[:2] not in (b"\0\0", b"\0\1"):
            raise ValueError("it is not CDR")
        # Not `deserialize_cdr`, which refuses the spare bytes that rclpy leaves at the end.
        definition = _types().get_msgdef(kind)
        read = definition.deserialize_cdr_le if data[1] else definition.deserialize_cdr_be
        return read(memoryview(data)[4:], 0, definition.cls, _types())[0]
    except (SerdeError, ValueError, struct.error, zstd.ZstdError) as error:
        raise HoneError(f"it is not a whole {kind} ({str(error).rstrip('.')})") from error


@cache
def _types() -> Typestore:
    return get_typestore(Stores.ROS2_JAZZY)


def _kind(connection: Connection) -> str:
    form = getattr(connection.ext, "serialization_format", None)
    return connection.msgtype if form == "cdr" else f"{connection.msgtype} in {form}"


def _continues(one: Bag, other: Bag) -> bool:
    """Whether they are NAME_0 and NAME_1 of a split bag that has lost its metadata."""
    names = {re.sub(r"_\d+(?=\.)", "_", str(bag.path)) for bag in (one, other)}
    unbroken = -0.1e9 < other.span[0] - one.span[1] < 0.2e9
    return len(names) == 1 and other.path.is_file() and unbroken


def _listed(folder: Path) -> tuple[list[Path], int | None]:
    """The files that a bag's metadata names, and the number of messages that it claims."""
    index = folder / METADATA
    top = read_yaml(index)
    metadata = top.get("rosbag2_bagfile_information") if isinstance(top, dict) else None
    metadata = metadata if isinstance(metadata, dict) else {}
    names, version = metadata.get("relative_file_paths"), metadata.get("version")
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise HoneError(f"{index} lists no bag files under relative_file_paths. {_REINDEX}.")
    if not isinstance(version, int) or not 1 <= version <= MAX_VERSION:
        found = f"version {version}" if isinstance(version, int) else "no version"
        raise HoneError(
            f"{index} has {found}, and Hone reads 1 to {MAX_VERSION}. Remove it, to read the files "
            "beside it as they are."
        )
    files = [path_within(folder, name) for name in names]
    if version < 4:  # These begin each path with the folder's name.
        files = [path_within(folder, file.name) for file in files]
    for file in files:
        if not BAG_FILE.fullmatch(file.name):
            raise HoneError(
                f"{index} names {file.name!r}, and Hone reads .mcap and .db3 files. Convert the "
                "bag with `ros2 bag convert`."
            )
        if not file.is_file():
            raise HoneError(f"{file} is missing, and {METADATA} names it. Copy the bag again.")
    count = metadata.get("message_count")
    return list(dict.fromkeys(files)), count if isinstance(count, int) else None


@contextmanager
def _read_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except HoneError:
        raise
    except Exception as error:  # On a damaged file, rosbags raises nearly anything.
        refuse_lfs_file(file)
        why = " ".join(str(error).split()).rstrip(".")[:300] or type(error).__name__
        if isinstance(error, OSError) and error.filename:
            raise HoneError(f"Cannot read {file}: {why}. Check the file and the disk.") from error
        tool = "mcap recover" if ".mcap" in file.name.lower() else "sqlite3 FILE .recover"
        raise HoneError(
            f"{file} is cut off, damaged or not a ROS 2 bag ({why}). Copy it again, or repair it "
            f"with `{tool}`."
        ) from error
