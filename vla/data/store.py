"""Episodes on disk: a folder with `dataset.json`, and one safetensors file for each episode.

Each file is written atomically, so a crash loses at most the episode being written.
Frames are PNG, so that nothing is lost, or else a video for each RGB camera. Depth is always
PNG, in 16-bit millimetres.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialize

from vla import files
from vla.config import Positive, build, default, dump, field_types
from vla.data import depth, video
from vla.data.dataset import Frames, stack_frames
from vla.data.episode import Changes, Ending, Episode
from vla.data.limits import untrusted_json
from vla.data.start import Start
from vla.errors import HoneError
from vla.files import PARTIAL
from vla.frames import resize_frame
from vla.spec import Camera, Spec

FORMAT, VERSION = "hone-episodes", 2
"""Version 2 adds video. A store without is marked 1, so that older releases can read it."""
INDEX, DISCARDED = "dataset.json", "discarded"
Arrays = Mapping[str, NDArray[Any]]
Sizes = dict[str, tuple[Annotated[int, Positive], Annotated[int, Positive]]]
_BLOCK = 32
"""PNG frames that are fetched at once."""
_COLUMNS = {
    "actions": np.float32,
    "states": np.float32,
    "rewards": np.float32,
    "frame_steps": np.int64,
    "sources": np.uint8,
}


@dataclass(frozen=True)
class _EpisodeFields:
    """The part of an Episode that is not arrays."""

    instruction: str
    ending: Ending
    success: bool | None
    start: Start | None
    policy_version: int | None
    instruction_changes: Changes = ()
    subtasks: Changes = ()


@dataclass(frozen=True)
class _StoreHeader:
    video: video.Encoding | None
    episodes: int | None
    """How many it should have, if that was counted as they were written."""
    policy_sizes: Sizes | None
    """Of a robot's recording: by camera, the height and width that a policy was given."""


class EpisodeStore:
    """A sequence of Episodes that are read one at a time. One process at a time may append."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = files.user_path(folder)
        self._index = index = self.folder / INDEX
        if not os.path.isfile(index):
            what = f"has no {INDEX}" if os.path.exists(self.folder) else "does not exist"
            raise HoneError(f"{self.folder} {what}. Give a folder that `hone collect` wrote.")
        try:
            data = untrusted_json(files.read_bytes(index))
        except ValueError as error:
            raise HoneError(f"{index} is damaged: {error}. Restore it from a copy.") from error
        header = files.check_format(data, FORMAT, VERSION, index)
        self.spec = build(Spec, header.get("spec"), f"{index}: spec")
        given = {key: header.get(key) for key in _StoreHeader.__annotations__}
        parsed = build(_StoreHeader, given, str(index))
        self.policy_sizes = parsed.policy_sizes or {}
        self._header, self.encoding, self.expected = header, parsed.video, parsed.episodes
        self._files = _numbered(self.folder / "episodes")

    @classmethod
    def create(
        cls,
        folder: str | os.PathLike[str],
        spec: Spec,
        encoding: video.Encoding | None = None,
        policy_sizes: Sizes | None = None,
    ) -> Self:
        """A new store, or the one that is there, with its own encoding, if it has the same Spec."""
        index = files.user_path(folder) / INDEX
        if not index.exists():
            header: dict[str, Any] = {"format": FORMAT, "version": 1, "spec": dump(spec, Spec)}
            for field in header["spec"]["state"]:  # Older releases refuse the key.
                if not field["names"]:
                    del field["names"]
            for camera in header["spec"]["cameras"]:  # It tells of a policy, not of the episodes.
                camera.pop("squeezed", None)
            more = {"version": VERSION, "video": dump(encoding, video.Encoding)} if encoding else {}
            sizes = {"policy_sizes": policy_sizes} if policy_sizes else {}
            files.write_json(index, header | more | sizes)
        store = cls(folder)
        store.spec.require(spec, user=f"the episodes in {folder}", source="the new episodes")
        return store

    @property
    def next_number(self) -> int:
        """The next episode's file name. It is more than the length if files were removed."""
        return int(self._files[-1].stem) + 1 if self._files else 0

    @property
    def missing(self) -> int:
        """How many of the episodes that were appended have lost their files."""
        return max((self.expected or 0) - len(self), 0)

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(self._files)

    @property
    def numbers(self) -> list[int]:
        """The episodes' file names."""
        return [int(file.stem) for file in self._files]

    @property
    def discarded(self) -> list[Path]:
        """The files that have been set aside. They are no part of the dataset."""
        return _numbered(self.folder / DISCARDED)

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[Episode]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Episode:
        return self.read(index)

    def read(self, index: int, cameras: Collection[str] | None = None) -> Episode:
        """With the frames of `cameras` alone, if they are given."""
        episode, stream = self.stream(index, cameras)
        if not (count := len(episode.frame_steps)) or not (wanted := self._cameras(cameras)):
            return episode
        with _as_damaged(self._files[index]):
            return replace(episode, frames=stack_frames(stream, count, wanted))

    def stream(self, index: int, cameras: Collection[str] | None = None) -> tuple[Episode, Frames]:
        """The episode without its `frames`, and those of `cameras` one at a time."""
        file, wanted = self._files[index], self._cameras(cameras)
        with _as_damaged(file):
            episode = read_episode(file)
            episode.check(replace(self.spec, cameras=()))
        return episode, _frames(file, wanted if len(episode.frame_steps) else [])

    def truncate(self, count: int) -> None:
        """Remove all but the first `count` episodes."""
        if self.expected and self.expected > count:
            self.expect(count)
        while len(self) > count:
            self._files.pop().unlink()

    def append(self, episode: Episode) -> None:
        self._files.append(self.put(self.next_number, episode))
        self.expect(max(self.expected or 0, len(self)))

    def insert(self, number: int, episode: Episode, encoded: Arrays, *, kept: bool) -> None:
        """Add one whose frames are `encoded` already, as `png_arrays` or `video_arrays` do it."""
        self._write(self._file(number, kept=kept), episode, encoded)
        if kept:
            self._admit(number)

    def relabel(self, number: int, success: bool) -> None:
        """Mark an episode, discarded or not, as terminated with that success label, and keep it.

        The label is its only reward.
        """
        file = self._file(number, kept=number in self.numbers)
        with _as_damaged(file):
            episode = read_episode(file)
            with safe_open(file, "np") as stored:
                encoded = {n: stored.get_tensor(n) for n in filter(_is_frames, stored.keys())}
        self._write(file, with_success_label(episode, success), encoded)
        if file.parent.name == DISCARDED:
            _move(file, self._file(number, kept=True))
            self._admit(number)

    def discard(self, number: int) -> None:
        """Set it aside. The count falls first, so that a kill never leaves a file missing."""
        file = self._file(number, kept=True)
        self.expect(max(self.expected or 0, len(self)) - 1)
        _move(file, self._file(number, kept=False))
        self._files = [other for other in self._files if other != file]

    def expect(self, count: int) -> None:
        """Record how many episodes it has, so that the loss of a file is noticed."""
        files.write_json(self._index, self._header | {"episodes": count})
        self.expected = count

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """It cannot be opened until the block succeeds, so a kill leaves no partial dataset."""
        self._index = self._index.rename(self.folder / f"{INDEX}{PARTIAL}")
        yield
        self._index = self._index.rename(self.folder / INDEX)

    def put(self, number: int, episode: Episode) -> Path:
        """Write it under that number, as many processes may. A store sees it once reopened."""
        self._check(episode, self.spec)
        encoded: dict[str, NDArray[Any]] = {}
        for camera, frames in episode.frames.items():
            if self.encoding and len(frames) and frames.shape[-1] == 3:
                mp4 = video.encode(frames, self.spec.control_hz, self.encoding)
                encoded |= video_arrays(camera, mp4)
            elif len(frames):
                encoded |= png_arrays(camera, [png(frame) for frame in frames])
        self._write(file := self._file(number, kept=True), episode, encoded)
        return file

    def _check(self, episode: Episode, spec: Spec) -> None:
        try:
            episode.check(spec)
        except HoneError as error:
            raise HoneError(f"Cannot store the episode in {self.folder}: {error}.") from error

    def _write(self, file: Path, episode: Episode, encoded: Arrays) -> None:
        self._check(episode, replace(self.spec, cameras=()))
        arrays: dict[str, NDArray[Any]] = {
            name: np.ascontiguousarray(column, dtype)
            for name, dtype in _COLUMNS.items()
            if (column := getattr(episode, name)) is not None
        }
        arrays |= {f"extras/{k}": np.ascontiguousarray(v) for k, v in episode.extras.items()}
        fields = {k: dump(getattr(episode, k), h) for k, h in field_types(_EpisodeFields).items()}
        # Older releases refuse these keys, so they are written only where they are set.
        for key in ("snapshot", "official", "run_on") if episode.start else ():
            if getattr(episode.start, key) is default(Start, key):
                del fields["start"][key]
        for key in ("instruction_changes", "subtasks"):
            if not fields[key]:
                del fields[key]
        files.write_bytes(file, serialize({**arrays, **encoded}, {"hone": files.to_json(fields)}))

    def _file(self, number: int, *, kept: bool) -> Path:
        return self.folder / ("episodes" if kept else DISCARDED) / f"{number:06}.safetensors"

    def _admit(self, number: int) -> None:
        self._files = sorted([*self._files, self._file(number, kept=True)], key=_number)
        self.expect(max((self.expected or 0) + 1, len(self)))

    def _cameras(self, names: Collection[str] | None) -> list[Camera]:
        return [camera for camera in self.spec.cameras if names is None or camera.name in names]


class DamagedEpisodeError(HoneError):
    """An episode's file is not as it was written."""


@contextmanager
def _as_damaged(file: Path) -> Iterator[None]:
    import cv2

    try:
        yield
    except DamagedEpisodeError:
        raise
    except (HoneError, SafetensorError, OSError, ValueError, KeyError, cv2.error) as error:
        files.refuse_lfs_file(file)
        raise DamagedEpisodeError(
            f"The episode {file} is damaged ({error}). Copy it again."
        ) from error


def with_success_label(episode: Episode, success: bool) -> Episode:
    """As terminated, with 1 for a success as its only reward."""
    rewards = np.zeros(len(episode), np.float32)
    rewards[-1] = success
    return replace(episode, success=success, ending="terminated", rewards=rewards)


def resized(frames: Arrays, cameras: Iterable[Camera]) -> dict[str, NDArray[Any]]:
    """One frame of each of `cameras`, at its size."""
    return {camera.name: resize_frame(frames[camera.name], camera) for camera in cameras}


def png(frame: NDArray[Any]) -> NDArray[np.uint8]:
    """Of RGB, or of depth in metres."""
    import cv2

    pixels = depth.millimetres(frame) if frame.shape[-1] == 1 else frame[..., ::-1]
    return cv2.imencode(".png", pixels)[1].ravel()


def png_arrays(camera: str, images: Sequence[NDArray[np.uint8]]) -> dict[str, NDArray[Any]]:
    ends = np.cumsum([len(image) for image in images])
    return {f"png/{camera}": np.concatenate(images), f"png_ends/{camera}": ends}


def video_arrays(camera: str, mp4: bytes) -> dict[str, NDArray[Any]]:
    return {f"mp4/{camera}": np.frombuffer(mp4, np.uint8)}


def _number(file: Path) -> int:
    return int(file.stem)


def _numbered(folder: Path) -> list[Path]:
    return sorted((f for f in folder.glob("*.safetensors") if f.stem.isdecimal()), key=_number)


def _move(file: Path, to: Path) -> None:
    try:
        to.parent.mkdir(exist_ok=True)
        file.rename(to)
    except OSError as error:
        raise files.cannot_write(to, error) from error


def _is_frames(name: str) -> bool:
    return name.startswith(("png", "mp4/"))


def read_episode(file: Path) -> Episode:
    """Without its frames."""
    with safe_open(file, "np") as stored:
        fields = build(_EpisodeFields, untrusted_json((stored.metadata() or {})["hone"]))
        names = stored.keys()
        arrays = {n: stored.get_tensor(n) for n in names if not _is_frames(n)}
    columns = {
        name: arrays[name].astype(dtype)
        for name, dtype in _COLUMNS.items()
        if name in arrays or name != "rewards"
    }
    extras = {k.removeprefix("extras/"): v for k, v in arrays.items() if k.startswith("extras/")}
    return Episode(**vars(fields), **columns, frames={}, extras=extras)


def _frames(file: Path, cameras: list[Camera]) -> Frames:
    with _as_damaged(file):
        for frames in zip(*(_camera(file, c.name, c.depth) for c in cameras), strict=True):
            yield {camera.name: frame for camera, frame in zip(cameras, frames, strict=True)}


def _camera(file: Path, camera: str, is_depth: bool) -> Iterator[NDArray[Any]]:
    with safe_open(file, "np") as stored:
        if not {f"mp4/{camera}", f"png/{camera}"} & set(names := stored.keys()):
            raise HoneError(f"it lacks the camera {camera!r}")
        is_video = f"mp4/{camera}" in names
        data = stored.get_tensor(f"mp4/{camera}" if is_video else f"png_ends/{camera}")
    if is_video:
        yield from video.decode(data.tobytes())
        return
    edges = np.append(0, data.astype(np.int64))
    if (np.diff(edges) <= 0).any():
        raise ValueError("a frame is not a PNG")
    for first in range(0, len(data), _BLOCK):
        block_edges = edges[first : first + _BLOCK + 1]
        with safe_open(file, "np") as stored:  # Reopened, or mapped pages would stay in memory.
            block = stored.get_slice(f"png/{camera}")[int(block_edges[0]) : int(block_edges[-1])]
        pngs = np.split(block, block_edges[1:-1] - block_edges[0])
        yield from map(_decode_depth if is_depth else _decode, pngs)


def _decode(png: NDArray[np.uint8]) -> NDArray[np.uint8]:
    import cv2

    if (image := cv2.imdecode(png, cv2.IMREAD_COLOR)) is None:
        raise ValueError("a frame is not a PNG")
    return image[..., ::-1].astype(np.uint8)


def _decode_depth(png: NDArray[np.uint8]) -> NDArray[np.float32]:
    import cv2

    if (image := cv2.imdecode(png, cv2.IMREAD_ANYDEPTH)) is None or image.dtype != np.uint16:
        raise ValueError("a depth map is not a PNG of 16 bits")
    return depth.from_unit(image, "mm")
