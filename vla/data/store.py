"""Episodes on disk: a folder with `dataset.json`, and one safetensors file for each episode.

Each file appears whole or not at all, so a crash loses at most the episode being written.
Frames are PNG, so that nothing is lost, or else a video for each camera.
"""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialize

from vla.config import build, default, dump
from vla.data import video
from vla.data.dataset import untrusted_json
from vla.data.episode import Ending, Episode
from vla.data.start import Start
from vla.errors import HoneError
from vla.files import check_format, read_text, to_json, user_path, write_bytes, write_json
from vla.spec import Spec

FORMAT, VERSION = "hone-episodes", 2
"""Version 2 adds video. A store without is marked 1, so that older releases can read it."""
INDEX = "dataset.json"
_COLUMNS = {
    "actions": np.float32,
    "states": np.float32,
    "rewards": np.float32,
    "frame_steps": np.int64,
    "sources": np.uint8,
}


@dataclass(frozen=True)
class _Facts:
    """The part of an Episode that is not arrays."""

    instruction: str
    ending: Ending
    success: bool | None
    start: Start | None
    policy_version: int | None


@dataclass(frozen=True)
class _Header:
    video: video.Encoding | None


class EpisodeStore:
    """A sequence of Episodes that are read one at a time. One process at a time may append."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = user_path(folder)
        index = self.folder / INDEX
        if not os.path.isfile(index):
            what = f"has no {INDEX}" if os.path.exists(self.folder) else "does not exist"
            raise HoneError(f"{self.folder} {what}. Give a folder that `hone collect` wrote.")
        try:
            header = check_format(untrusted_json(read_text(index)), FORMAT, VERSION, index)
        except ValueError as error:
            raise HoneError(f"{index} is damaged: {error}. Restore it from a copy.") from error
        self.spec = build(Spec, header.get("spec"), f"{index}: spec")
        self.encoding = build(_Header, {"video": header.get("video")}, str(index)).video
        self._files = sorted(
            (f for f in (self.folder / "episodes").glob("*.safetensors") if f.stem.isdecimal()),
            key=lambda file: int(file.stem),
        )

    @classmethod
    def create(
        cls, folder: str | os.PathLike[str], spec: Spec, encoding: video.Encoding | None = None
    ) -> Self:
        """A new store, or the one that is there, with its own encoding, if it has the same Spec."""
        index = user_path(folder) / INDEX
        if not index.exists():
            header = {"format": FORMAT, "version": 1, "spec": dump(spec, Spec)}
            more = {"version": VERSION, **dump(_Header(encoding), _Header)} if encoding else {}
            write_json(index, header | more)
        store = cls(folder)
        store.spec.require(spec, user=f"the episodes in {folder}", source="the new episodes")
        return store

    @property
    def next_number(self) -> int:
        """The next episode's file name. It is more than the length if files were removed."""
        return int(self._files[-1].stem) + 1 if self._files else 0

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[Episode]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Episode:
        return self.read(index)

    def read(self, index: int, cameras: Collection[str] | None = None) -> Episode:
        """With the frames of `cameras` alone, if they are given."""
        file = self._files[index]
        wanted = tuple(c for c in self.spec.cameras if cameras is None or c.name in cameras)
        try:
            episode = _read(file, cameras)
            episode.check(replace(self.spec, cameras=wanted))
        except (HoneError, SafetensorError, OSError, ValueError, KeyError, cv2.error) as error:
            raise HoneError(
                f"The episode {file} is damaged ({error}). Copy it again, or remove it."
            ) from error
        return episode

    def truncate(self, count: int) -> None:
        """Remove all but the first `count` episodes."""
        while len(self) > count:
            self._files.pop().unlink()

    def append(self, episode: Episode) -> None:
        self._files.append(self.put(self.next_number, episode))

    def put(self, number: int, episode: Episode) -> Path:
        """Write it under that number, as many processes may. A store sees it once reopened."""
        try:
            episode.check(self.spec)
        except HoneError as error:
            raise HoneError(f"Cannot store the episode in {self.folder}: {error}.") from error
        arrays: dict[str, NDArray[Any]] = {
            name: np.ascontiguousarray(column, dtype)
            for name, dtype in _COLUMNS.items()
            if (column := getattr(episode, name)) is not None
        }
        arrays |= {f"extras/{k}": np.ascontiguousarray(v) for k, v in episode.extras.items()}
        for camera, frames in episode.frames.items():
            if self.encoding and len(frames):
                film = video.encode(frames, self.spec.control_hz, self.encoding)
                arrays[f"mp4/{camera}"] = np.frombuffer(film, np.uint8)
            elif pictures := [
                cv2.imencode(".png", frame[..., ::-1])[1].ravel() for frame in frames
            ]:
                arrays[f"png/{camera}"] = np.concatenate(pictures)
                arrays[f"png_ends/{camera}"] = np.cumsum([len(picture) for picture in pictures])
        facts = dump(_Facts(**{k: getattr(episode, k) for k in _Facts.__annotations__}), _Facts)
        # Older releases refuse these keys, so they are written only where they are set.
        for rare in ("snapshot", "official", "run_on") if episode.start else ():
            if getattr(episode.start, rare) is default(Start, rare):
                del facts["start"][rare]
        file = self.folder / "episodes" / f"{number:06}.safetensors"
        write_bytes(file, serialize(arrays, {"hone": to_json(facts)}))
        return file


def _read(file: Path, cameras: Collection[str] | None) -> Episode:
    def wanted(name: str) -> bool:
        kind, _, camera = name.partition("/")
        return cameras is None or kind not in ("png", "mp4") or camera in cameras

    with safe_open(file, "np") as stored:
        facts = build(_Facts, untrusted_json((stored.metadata() or {})["hone"]))
        arrays = {name: stored.get_tensor(name) for name in filter(wanted, stored.keys())}

    def named(prefix: str) -> dict[str, NDArray[Any]]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    frames = {
        camera: np.stack([_decode(p) for p in np.split(data, arrays[f"png_ends/{camera}"][:-1])])
        for camera, data in named("png/").items()
    }
    frames |= {
        name: np.stack([*video.decode(film.tobytes())]) for name, film in named("mp4/").items()
    }
    columns = {
        name: arrays[name].astype(dtype)
        for name, dtype in _COLUMNS.items()
        if name in arrays or name != "rewards"
    }
    return Episode(**vars(facts), **columns, frames=frames, extras=named("extras/"))


def _decode(png: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if (picture := cv2.imdecode(png, cv2.IMREAD_COLOR)) is None:
        raise ValueError("a frame is not a PNG")
    return picture[..., ::-1].astype(np.uint8)
