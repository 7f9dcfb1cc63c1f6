"""ROS 2 bags as a Dataset, with no ROS installed.

Opening reads each bag once. The resampled numbers wait in a temporary file, and images stay in the
bag until their episode is asked for.
"""

import io
import os
import tempfile
import weakref
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vla.data import depth
from vla.data.dataset import UNKNOWN, Dataset, Frames, MissingFramesError, PartialSpec
from vla.data.episode import Episode, Source
from vla.data.formats.bags import messages
from vla.data.formats.bags.columns import BagColumns
from vla.data.formats.bags.depth_images import depth_map
from vla.data.formats.bags.recording import BagContents
from vla.data.formats.bags.resample import ResampledEpisode, ResampleLog, Resampler
from vla.data.formats.bags.storage import METADATA, Bag, find, parse
from vla.data.formats.bags.topics import TopicMapping, map_topics
from vla.data.limits import MAX_EPISODES, require_size, step_bytes
from vla.data.reading import Reading
from vla.errors import HoneError
from vla.frames import resize_frame
from vla.spec import Camera, StateField

_NUMBERS = ("states", "actions", "rewards")
_BLOCK_BYTES = 2**27
"""Of frames that are decoded in one pass over a part of the bag."""


class _Entry(NamedTuple):
    bag: Bag
    cut: ResampledEpisode
    """Without its arrays, which are these bytes of the temporary file."""
    offset: int = 0
    size: int = 0


class BagDataset(Dataset):
    format = "ROS 2 bag"
    too_long = ", or cut it with read.bag.episode_seconds="
    labels: list[str]

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        if reading.fps and not 1e-3 <= reading.fps <= 10_000:
            raise HoneError(f"read.fps is {reading.fps}. Give a rate from 0.001 to 10,000.")
        self.labels, self._fps = [], reading.fps or 0.0
        self._entries: list[_Entry] = []
        self._columns: BagColumns | None = None
        self._current: Bag | None = None
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._discard = weakref.finalize(self, self._spool.close)
        try:
            self._index()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._discard()
        if self._current:
            self._current.close()

    def _index(self) -> None:
        found = [*find(self.path)]
        self._several, log = len(found) > 1, ResampleLog()
        if not found:
            raise HoneError(f"{self.path} holds no bag. Give a bag's folder, .mcap or .db3 file.")
        readable = [bag for bag, fault in found if not fault]
        for _, fault in found:
            if fault and not (readable and self.reading.skip_bad):
                raise self._error(str(fault))
        try:
            mapping = map_topics(readable, self.reading)
        except HoneError as error:
            raise HoneError(f"{self.path}: {_sentence(error)}") from error
        faults: list[str] = []
        for bag, fault in found:
            try:
                if fault:
                    raise fault
                self._add(bag, mapping, log)
            except HoneError as error:
                named = str(bag.path) in str(error)
                faults.append(_sentence(error if named else f"{bag.path}: {error}"))
                if not self.reading.skip_bad:
                    raise self._error(faults[-1]) from error
                self._entries.append(_Entry(bag, ResampledEpisode(fault=str(error))))
                self.labels.append(bag.path.name)
            finally:
                bag.close()
        if len(faults) == len(found) or not self._columns:
            raise HoneError(faults[0])
        self._spool.flush()
        self._describe(self._columns, log)

    def _error(self, why: str) -> HoneError:
        return HoneError(why + " Or add read.skip_bad=true to leave out such bags." * self._several)

    def _add(self, bag: Bag, mapping: TopicMapping, log: ResampleLog) -> None:
        contents = BagContents(bag, mapping)
        columns = self._columns or BagColumns.of(contents, mapping, self.reading)
        resampler = Resampler(contents, columns, self.reading.bag)
        fps, entries = self._fps or resampler.guess_fps(), []
        for cut in resampler.episodes(fps, log):
            with np.errstate(over="ignore"):
                numbers = {k: v.astype(np.float32) for k, v in cut.arrays.items() if k in _NUMBERS}
            np.savez(buffer := io.BytesIO(), allow_pickle=False, **(cut.arrays | numbers))
            offset, size = self._spool.tell(), self._spool.write(buffer.getvalue())
            entries.append(_Entry(bag, replace(cut, arrays={}), offset, size))
            if len(self._entries) + len(entries) > MAX_EPISODES:
                raise HoneError(f"it makes over {MAX_EPISODES:,} episodes. Cut it less finely")
        self._columns, self._fps = columns, fps if entries else self._fps
        self._entries += entries
        prefix = f"{bag.path.name} " * self._several
        self.labels += [f"{prefix}episode {number}" for number in range(len(entries))]
        count = sum(topic.messages for topic in bag.topics.values())
        if bag.declared not in (None, count):
            self.notes.append(
                f"{prefix}{METADATA} declares {bag.declared:,} messages, and there are {count:,}."
            )
        if not entries:
            cause = f"Is {mapping.marker} ever set? " if mapping.marker else ""
            self.notes.append(
                f"{bag.path.name} has no two steps in a row. {cause}If {columns.state[0].topic} "
                "is slow or brief, raise read.bag.gap_seconds= or read.fps=."
            )

    def _describe(self, columns: BagColumns, log: ResampleLog) -> None:
        mapping, options = columns.mapping, self.reading.bag
        state = tuple(StateField(name, 1, UNKNOWN) for name in columns.names(columns.state))
        actions = columns.names(columns.action)
        self.layout = PartialSpec((*mapping.cameras,), state, actions, self._fps or 1)
        for part, chosen in (("state", columns.state), ("action", columns.action)):
            later = mapping.state if part == "action" else ()
            self.mapping[part] = ", ".join(
                f"{topic} [{count}]{' at the next step' * (topic in later)}"
                for topic, count in Counter(column.topic for column in chosen).items()
            )
        self.mapping |= {f"camera {c.name}": topic for c, topic in mapping.cameras.items()}
        signals = {"reward": mapping.reward, "success": mapping.success, "episodes": mapping.marker}
        self.mapping |= {part: topic for part, topic in signals.items() if topic}
        notes = [*mapping.notes]
        if self._fps and not self.reading.fps:
            notes.append(f"It is resampled to {self._fps:g} fps, which read.fps= changes.")
        notes += [
            f"{topic} is stamped by another clock than the state, and is placed by its arrival."
            for topic in sorted(log.foreign)
        ]
        notes += [
            f"Steps left out because {topic} had not begun, or had paused: {count:,}."
            for topic, count in log.lacking.items()
        ]
        notes += [
            f"Steps before the first command on {topic}, which take the next positions: {count:,}."
            for topic, count in log.filled.items()
        ]
        if log.short:
            notes.append(
                f"Pieces left out as shorter than a step: {log.short:,}. A pause of over "
                f"{options.gap_seconds:g} s (read.bag.gap_seconds=) or a jump back in time cuts."
            )
        if log.stray_rewards > 0:
            notes.append(f"Rewards left out as outside every episode: {log.stray_rewards:,}.")
        self.notes[:0] = notes

    def _read(self, number: int, cameras: Sequence[Camera]) -> tuple[Episode, Frames]:
        bag, cut, offset, size = self._entries[number]
        if cut.fault:
            raise HoneError(cut.fault)
        assert self._columns
        arrays = dict(np.load(io.BytesIO(os.pread(self._spool.fileno(), size, offset))))
        states, actions = arrays["states"], arrays["actions"]
        for values, columns in ((states, self._columns.state), (actions, self._columns.action)):
            for step, column in np.argwhere(~np.isfinite(values))[:1]:
                topic, name = columns[column]
                raise HoneError(f"{name!r} on {topic} is NaN or infinite at step {step}")
        require_size(len(states), max(states.shape[1], actions.shape[1]), hint=self.too_long)
        topics = {camera.name: topic for camera, topic in self._columns.mapping.cameras.items()}
        locations = {camera: arrays[f"camera {topics[camera.name]}"] for camera in cameras}
        episode = Episode(
            self.reading.instruction or cut.instruction,
            actions,
            states,
            {},
            np.arange(len(states)),
            np.full(len(actions), Source.UNKNOWN, np.uint8),
            arrays.get("rewards"),
            cut.ending,
            cut.success,
            extras={"timestamp": arrays["timestamp"]},
        )
        return episode, self._frames(bag, topics, locations, len(states))

    def _frames(
        self, bag: Bag, topics: dict[str, str], locations: dict[Camera, NDArray[Any]], count: int
    ) -> Frames:
        size = _BLOCK_BYTES // step_bytes(locations) or 1
        for first in range(0, count, size):
            part = {camera: rows[first : first + size] for camera, rows in locations.items()}
            block = self._block(bag, topics, part)
            for row in range(min(size, count - first)):
                yield {name: rows[row].copy() for name, rows in block.items()}
            del block

    def _block(
        self, bag: Bag, topics: dict[str, str], locations: dict[Camera, NDArray[Any]]
    ) -> dict[str, NDArray[Any]]:
        if self._current and self._current is not bag:
            self._current.close()
        self._current = bag
        frames = {c.name: np.empty((len(p), *c.shape), c.dtype) for c, p in locations.items()}
        wanted: dict[tuple[str, int, int, int], list[tuple[Camera, int]]] = defaultdict(list)
        for camera, rows in locations.items():
            for step, (file, logged, rank) in enumerate(rows.tolist()):
                wanted[topics[camera.name], file, logged, rank].append((camera, step))
        seen: Counter[tuple[str, int, int]] = Counter()
        for file in sorted({key[1] for key in wanted}):
            times = [key[2] for key in wanted if key[1] == file]
            for message in bag.between({key[0] for key in wanted}, file, (min(times), max(times))):
                key, image = (message.topic, file, message.logged), None
                for camera, step in wanted.pop((*key, seen[key]), ()):
                    try:
                        kind = bag.topics[message.topic].kind
                        if image is None:
                            image = _frame(kind, parse(message.data, kind), camera, self.reading)
                        frames[camera.name][step] = _fit(image, camera, self.reading)
                    except HoneError as error:
                        where = f"{message.topic} at step {step}"
                        raise MissingFramesError(f"{where}: {error}") from error
                seen[key] += 1
        if wanted:
            raise MissingFramesError("its images are no longer where they were when it was opened")
        return frames


def _frame(kind: str, message: Any, camera: Camera, reading: Reading) -> NDArray[Any]:
    if not camera.depth:
        return messages.frame(kind, message)
    frame, unit = depth_map(kind, message)
    return depth.from_unit(frame, reading.depth_unit or unit)


def _fit(image: NDArray[Any], camera: Camera, reading: Reading) -> NDArray[Any]:
    image = resize_frame(image, camera) if reading.image_size else image
    height, width, _ = image.shape
    if (height, width) != (camera.height, camera.width):
        raise HoneError(
            f"an image is {width}x{height}, and the first was {camera.width}x{camera.height}. "
            "With read.image_size= both are resized"
        )
    return image


def _sentence(error: object) -> str:
    return str(error) + "." * (not str(error).endswith((".", "?")))
