"""Images with no actions: a video, a folder of frames, or a folder with one for each camera."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vla.data.formats.images import is_depth
from vla.data.video import Frame, VideoReader
from vla.errors import HoneError
from vla.files import refuse_lfs_file

_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
VIDEOS = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")


def image_files(folder: Path) -> list[Path]:
    """Its image files in the order of their numbers, so that frame2 comes before frame10."""
    return files_with_suffix(folder, _IMAGES)


def read_image(file: Path) -> NDArray[np.uint8]:
    """RGB [H, W, 3], and upright by its EXIF tag. Alpha is dropped."""
    try:
        data = np.frombuffer(file.read_bytes(), np.uint8)
    except OSError as error:
        raise HoneError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    if is_depth(data[:32].tobytes()):
        raise HoneError(f"{file} has one channel of 16 bits, as depth does. Give colour images.")
    import cv2

    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        image = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)
    except cv2.error:
        image = None
    finally:
        cv2.utils.logging.setLogLevel(level)
    if image is None:
        refuse_lfs_file(file)
        raise HoneError(f"{file} is damaged, or is not an image. Copy it again, or remove it.")
    return image.astype(np.uint8, copy=False)


@dataclass(frozen=True)
class CameraFrames:
    """One camera's frames."""

    source: Path | Sequence[Path]
    """A video, or a file for each frame."""
    times: NDArray[np.float64]
    """[N]: seconds from the first."""

    def at(self, times: NDArray[np.float64]) -> Iterator[Frame]:
        """The frame shown at each of `times`, which rise. One frame is in memory at a time."""
        numbers = (np.searchsorted(self.times, times + 1e-3, "right") - 1).tolist()
        if isinstance(self.source, Path):
            with _opened(self.source) as reader:
                yield from reader.upright(numbers)
        else:
            yield from (read_image(self.source[number]) for number in numbers)


@dataclass(frozen=True)
class Footage:
    cameras: dict[str, CameraFrames]
    """By camera. One is named after its file or its folder."""
    times: NDArray[np.float64]
    """[N]: those of the camera that stops first, by which frames are numbered."""
    fps: float
    """On average. A phone's varies."""

    def at(self, times: NDArray[np.float64], side: int) -> Iterator[dict[str, Frame]]:
        """Each camera's frame at each time, all the size of its first and at most `side` a side."""
        shown = [_shrunk(camera.at(times), side) for camera in self.cameras.values()]
        for frames in zip(*shown, strict=True):
            yield dict(zip(self.cameras, frames, strict=True))


def open_footage(src: Path, fps: float) -> Footage | None:
    """None for a folder that has no images. `fps` is for frames in files, which have no rate."""
    sources = _sources(src)
    if not sources:
        return None
    cameras = {name: _camera(source, fps) for name, source in sources.items()}
    times = min((camera.times for camera in cameras.values()), key=lambda stamps: stamps[-1])
    return Footage(cameras, times, (len(times) - 1) / float(times[-1]) if times[-1] else fps)


def _sources(src: Path) -> dict[str, Path | list[Path]]:
    if not src.is_dir():
        return {src.stem: [src] if src.suffix.lower() in _IMAGES else src}
    found: list[tuple[str, Path | list[Path]]] = []
    if len(images := image_files(src)) < 2:  # One may be a thumbnail.
        found += [(file.stem, file) for file in files_with_suffix(src, VIDEOS)]
        folders = filter(os.path.isdir, _listed(src))
        found += [(folder.name, files) for folder in folders if (files := image_files(folder))]
    names = [name for name, _ in found]
    if twice := [name for name in names if names.count(name) > 1]:
        raise HoneError(f"{src} has the camera {twice[0]!r} twice. Give one of them, or remove it.")
    return dict(found) or ({Path(os.path.abspath(src)).name: images} if images else {})


def _camera(source: Path | list[Path], fps: float) -> CameraFrames:
    if isinstance(source, list):
        return CameraFrames(source, np.arange(len(source)) / fps)
    with _opened(source) as reader:
        if not (times := reader.times()):
            raise HoneError(f"{source} has no frames")
    return CameraFrames(source, np.array(times))


@contextmanager
def _opened(file: Path) -> Iterator[VideoReader]:
    try:
        with closing(VideoReader(file, str(file))) as reader:
            yield reader
    except OSError as error:
        raise HoneError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    except HoneError as error:
        raise HoneError(f"{error}. Give a whole video, or a folder of frames.") from error


def _shrunk(frames: Iterable[Frame], side: int) -> Iterator[Frame]:
    import cv2

    size = None
    for frame in frames:
        height, width = frame.shape[:2]
        scale = min(side / max(height, width), 1)
        size = size or (max(round(width * scale), 1), max(round(height * scale), 1))
        yield cv2.resize(frame, size, interpolation=cv2.INTER_AREA).astype(np.uint8, copy=False)


def files_with_suffix(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    return [
        path for path in _listed(folder) if path.suffix.lower() in suffixes and not path.is_dir()
    ]


def _listed(folder: Path) -> list[Path]:
    try:
        found = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise HoneError(f"Cannot read {folder}: {error.strerror}. Check the path.") from error
    return sorted(found, key=_order)


def _order(path: Path) -> tuple[list[str | float], str]:
    """A name that is one decimal number is a time, by which 0.25 comes before 0.5."""
    stem = path.stem.casefold()
    if re.fullmatch(r"[0-9]+\.[0-9]+", stem):
        return ["", float(stem), ""], path.name
    parts = re.split(r"([0-9]+)", stem)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name
