"""A phone's photos or video, as images of one camera that is held one way up."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vla.data.footage import VIDEOS, files_with_suffix, open_footage
from vla.data.video import Frame
from vla.errors import HoneError, require_extra

Size = tuple[int, int]
"""Width and height."""
_PHOTOS = (".jpg", ".jpeg", ".png", ".heic", ".heif", ".webp", ".bmp", ".tif", ".tiff")
_ORIENTATION = 0x0112
_QUARTERS = {3: 2, 6: 3, 8: 1}
"""By EXIF orientation: the anticlockwise turns that make an image upright."""
LONGEST = 2048
"""Pixels. Larger images are looked at in this size."""
_CANDIDATES = 3
"""Video frames that are compared for sharpness, for each one that is used."""


@dataclass(frozen=True)
class Photo:
    name: str
    pixels: Frame | None
    """RGB, in the shape of all the others. None if it is of no use."""
    problem: str = ""


@dataclass(frozen=True)
class _ImageHeader:
    size: Size
    """The size when upright."""
    quarters: int
    """Quarter turns from the sensor's orientation."""


class Photos:
    def __init__(self, src: Path, most: int, like: Size | None = None) -> None:
        """It takes at most `most` frames of a video. `like` is the size of known intrinsics."""
        if not os.path.exists(src):
            raise HoneError(f"{src} does not exist. Give a folder of photos, or a video.")
        self._most, self._video = most, None
        single = [src] if src.suffix.lower() in _PHOTOS else []
        self._files = files_with_suffix(src, _PHOTOS) if src.is_dir() else single
        if not self._files:
            videos = files_with_suffix(src, VIDEOS) if src.is_dir() else [src]
            if len(videos) != 1:
                raise HoneError(
                    f"{src} has no photos, and {len(videos)} videos. Give one of either."
                )
            self._video = open_footage(videos[0], 1)
            assert self._video
            (stream,) = self._video.cameras.values()
            headers = [_ImageHeader(next(stream.at(stream.times[:1])).shape[1::-1], 0)]
        else:
            headers = [own for file in self._files if (own := _header(file))]
        if not headers:
            raise HoneError(f"None of the photos in {src} can be read. Copy them again.")
        ranked = [header for header, _ in Counter(headers).most_common()]
        self._usual = next((own for own in ranked if _alike(own.size, like or own.size)), None)
        if self._usual is None:
            assert like
            raise HoneError(
                "The intrinsics are for images of {}x{}, and these are {}x{}. Hold the camera as "
                "it was held then, or leave intrinsics= out.".format(*like, *ranked[0].size)
            )
        self.size: Size = like or self._usual.size
        """The image size that the intrinsics refer to."""

    def __iter__(self) -> Iterator[Photo]:
        return self._frames() if self._video else map(self._photo, self._files)

    def _photo(self, file: Path) -> Photo:
        assert self._usual
        try:
            with _opened(file) as image:
                from PIL import ImageOps

                quarters = _quarters(image)
                image.draft("RGB", (LONGEST, LONGEST))
                upright = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
        except (OSError, ValueError, SyntaxError, EOFError):
            return Photo(file.name, None, "it is damaged, or is no image")
        # A phone that is turned keeps its lens. An editor that turns the pixels keeps the view.
        for pixels in (np.rot90(upright, self._usual.quarters - quarters), upright):
            if _alike(pixels.shape[1::-1], self.size):
                return Photo(file.name, _shrunk(pixels))
        why = "it is {}x{}, which is not the shape of {}x{}: turned, cropped, or of another camera"
        return Photo(file.name, None, why.format(*upright.shape[1::-1], *self.size))

    def _frames(self) -> Iterator[Photo]:
        """The sharpest of a few in each stretch."""
        assert self._video
        (stream,) = self._video.cameras.values()
        for stretch in np.array_split(stream.times, min(self._most, len(stream.times))):
            times = stretch[np.unique(np.linspace(0, len(stretch), _CANDIDATES, False, dtype=int))]
            seen = zip(times, map(_shrunk, stream.at(times)), strict=True)
            time, frame = max(seen, key=lambda own: cv2.Laplacian(own[1], cv2.CV_32F).var())
            yield Photo(f"{time:.2f} s", frame)


def _opened(file: Path) -> Any:
    from PIL import Image

    if file.suffix.lower() in (".heic", ".heif"):
        require_extra("twin", "pillow_heif")
        import pillow_heif

        pillow_heif.register_heif_opener()
    try:
        return Image.open(file)
    except Image.DecompressionBombError as error:
        raise HoneError(
            f"{file} has too many pixels. Take or export the photos at 50 megapixels or less."
        ) from error


def _quarters(image: Any) -> int:
    """A HEIC file comes upright already."""
    orientation = image.info.get("original_orientation") or image.getexif().get(_ORIENTATION)
    return _QUARTERS.get(orientation, 0)


def _header(file: Path) -> _ImageHeader | None:
    try:
        with _opened(file) as image:
            sideways = image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
            return _ImageHeader(image.size[::-1] if sideways else image.size, _quarters(image))
    except (OSError, ValueError, SyntaxError, EOFError):
        return None


def _alike(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return abs(one[0] * other[1] / (one[1] * other[0]) - 1) < 0.005


def _shrunk(pixels: Frame) -> Frame:
    if (scale := LONGEST / max(pixels.shape)) < 1:
        size = [round(scale * side) for side in pixels.shape[1::-1]]
        return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)
    return np.ascontiguousarray(pixels)
