"""A dataset's cameras, whose frames are in videos or are images among the rows."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import chain, islice
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vla.data import depth
from vla.data.dataset import MissingFramesError
from vla.data.formats import images
from vla.data.formats.lerobot import depth_maps
from vla.data.formats.lerobot.features import is_frames, visual
from vla.data.formats.lerobot.meta import Meta
from vla.data.formats.lerobot.tables import ParquetReader
from vla.data.limits import MAX_SIDE, path_within
from vla.data.reading import DepthUnit
from vla.data.video import VideoReader
from vla.errors import HoneError
from vla.files import refuse_lfs_pointer

Frame = NDArray[Any]
_MAX_IMAGE_BYTES = 2**28
_LONGEST_HOLD = 1.0
"""Seconds for which a slow camera's frame stands for the rows that follow it."""


class DepthError(HoneError):
    """An image is depth, which would be nonsense as colour."""


class CameraReader:
    """Each is known by its column. `rows` are the episodes that are present."""

    def __init__(
        self, meta: Meta, tables: ParquetReader, rows: Sequence[int], fps: float, *, probe: bool
    ) -> None:
        """With `probe`, a frame of each is decoded to see if it is depth, marked so or not."""
        self._meta, self._tables, self._rows, self._fps = meta, tables, rows, fps
        self._videos: dict[str, VideoReader] = {}
        self._overlapping = cache(meta.overlapping)
        self._arrays = {key for key, feature in meta.features.items() if is_frames(key, feature)}
        keys = visual(meta.features)
        self.depth: list[str] = []
        self.depth = [
            k
            for k in keys
            if depth_maps.is_marked(meta.features[k]) or (probe and self._holds_depth(k))
        ]
        self.colour = [key for key in keys if key not in self.depth]
        self.close()  # Those that were probed were opened as colour.

    def close(self) -> None:
        while self._videos:
            self._videos.popitem()[1].close()

    def names(self, maps: Sequence[str]) -> dict[str, str]:
        """Hone's name -> column, of the RGB cameras and the depth `maps`.

        It is the last part, or more if that is ambiguous.
        """
        for pattern in (r".*\.", r"^observation\.images?\.", "^"):
            found = {re.sub(pattern, "", key): key for key in self.colour}
            if len(found) == len(self.colour):
                break
        for key in maps:
            name = re.sub(r"^(observation\.)?(images?\.)?", "", key).replace(".", "_")
            name += "_depth" * (name in found)
            found[key if name in found else name] = key
        return found

    def is_metric(self, key: str) -> bool:
        """Whether a depth camera holds distances, and not 8-bit or other images of them."""
        with suppress(HoneError, OSError, LookupError, ValueError):  # Damage is reported later.
            if key in self._arrays:
                return self._depth_sides(key) is not None
            if not (name := self.first_file(key)):
                return True
            if self._meta.features[key]["dtype"] == "video":
                video = self._video(key, name)
                return self._is_quantised(key) or (video.grey and video.bits > 8)
            (cell,) = self._tables.cells(name, range(1), key)
            data = self._bytes(cell, name)
            return images.is_depth(data) or not images.sides(data)
        return True

    def unit(self, key: str, given: DepthUnit | None) -> DepthUnit | None:
        """Of a depth camera's values. None for LeRobot's video, whose codes are in no unit."""
        feature, usual = self._meta.features[key], None
        if feature["dtype"] == "video" and self._is_quantised(key):
            return None
        if feature["dtype"] in ("image", "depth") and (name := self.first_file(key)):
            usual = "mm"
            with suppress(HoneError, OSError, LookupError, ValueError):  # As LeRobot infers it.
                (cell,) = self._tables.cells(name, range(1), key)
                usual = "m" if self._image(cell, name, key).dtype.kind == "f" else "mm"
        return depth.unit_of(key, given, depth_maps.info(feature).get("depth_unit"), usual)

    def first_file(self, key: str) -> str | None:
        """The first that there is with frames of this camera."""
        video = key if self._meta.features[key]["dtype"] == "video" else None
        path_within(self._meta.root, self._meta.file(self._rows[0], video))
        files = (self._meta.file(row, video) for row in self._rows)
        return next((name for name in files if os.path.isfile(self._meta.root / name)), None)

    def declared_size(self, key: str) -> tuple[int, int]:
        shape = [int(side) for side in self._meta.features[key]["shape"]]
        if len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] not in (1, 3, 4):
            shape = shape[1:]
        height, width, *_ = *shape, 0, 0
        return height, width

    def size(self, key: str) -> tuple[int, int]:
        """That of its first frame, or if that cannot be had, the declared one."""
        if key in self._arrays:
            shape = [*map(int, self._meta.features[key]["shape"])]
            colour = images.array_sides(key, shape, np.dtype(np.uint8))
            return (self._depth_sides(key) if key in self.depth else colour) or (0, 0)
        if name := self.first_file(key):
            with suppress(HoneError, OSError, LookupError, ValueError):
                if self._meta.features[key]["dtype"] != "video":
                    (cell,) = self._tables.cells(name, range(1), key)
                    return self._image(cell, name, key).shape[:2]
                if (video := self._video(key, name)).height:
                    return video.height, video.width
        return self.declared_size(key)

    def frames(
        self, key: str, row: int, rows: range, times: NDArray[np.float64], count: int
    ) -> Iterator[Frame]:
        """One for each of an episode's `rows`, and then up to `count` those that follow.

        Depth is as it is stored.
        """
        video = key if self._meta.features[key]["dtype"] == "video" else None
        if video:
            frames = self._from_video(key, row, rows, times, count)
        else:
            last = [depth_maps.last_file(key, self._meta.index(row))] * (count > len(rows))
            frames = chain(self._cells(key, row, rows), (self._image(x, x, key) for x in last))
        done = 0
        for frame in frames:
            done += 1
            yield frame
        if done < count:
            raise HoneError(f"{self._meta.file(row, video)} ends after {done} of {count} frames")

    def _cells(self, key: str, row: int, rows: range) -> Iterator[Frame]:
        """A row with no image, as a slow camera leaves, shows the one before."""
        name, white, frame, age = self._meta.file(row), 0, None, 0
        for cell in self._tables.cells(name, rows, key):
            age = age + 1 if _is_empty(cell) else 0
            if (
                isinstance(cell, np.ndarray)
                and cell.dtype.kind == "f"
                and not white
                and key in self.colour
            ):
                with closing(ParquetReader(self._meta.root)) as ahead:
                    cells = ahead.cells(name, rows, key)
                    white = images.brightest(other for other in cells if not _is_empty(other))
            if frame is None or not 0 < age <= _LONGEST_HOLD * self._fps:
                frame = self._image(cell, name, key, white or 255)
            yield frame

    def _from_video(
        self, key: str, row: int, rows: range, times: NDArray[np.float64], count: int
    ) -> Iterator[Frame]:
        video = self._video(key, self._meta.file(row, key))
        if row in self._overlapping(key):
            raise HoneError(
                f"meta/episodes gives another episode the same part of {video.name}, so one of "
                f"them has a stale videos/{key}/file_index"
            )
        start, end = self._meta.span(row, key, self._fps)
        # Where there are as many frames as rows, each row has its own, whatever its time stamp.
        if not start and video.count == count == len(rows):
            return islice(video.frames(), count)
        slow = 0 < video.rate < 0.95 * self._fps
        slack = 1 / video.rate if slow else -0.5 / self._fps
        if end is not None and round((end - start) * self._fps) == len(rows) and not slow:
            times = np.arange(count) / self._fps
        elif end is not None and start + times.max() > end + slack:
            raise HoneError(
                f"its rows run to {times.max():.3f} s, and meta/episodes gives it "
                f"{end - start:.3f} s of {video.name}"
            )
        if slow:  # What is shown from `end` on is the next episode's.
            due = np.minimum(start + np.maximum.accumulate(times), (end or np.inf) - 2e-3)
            return video.latest(due.tolist(), max(_LONGEST_HOLD, 1.5 / video.rate))
        return video.at((start + times).tolist(), 0.5 / self._fps)

    def _holds_depth(self, key: str) -> bool:
        try:
            if key in self._arrays:
                return self._depth_sides(key) is not None
            if not (name := self.first_file(key)):
                return False
            if self._meta.features[key]["dtype"] == "video":
                video = self._video(key, name)
                return video.bits > 8 and (video.grey or "depth" in key.lower())
            for cell in self._tables.cells(name, range(1), key):
                self._image(cell, name, key)
        except (HoneError, OSError, LookupError, ValueError) as error:
            return isinstance(error, DepthError)
        return False

    def _depth_sides(self, key: str) -> tuple[int, int] | None:
        feature = self._meta.features[key]
        return depth.array_sides(key, [*map(int, feature["shape"])], np.dtype(feature["dtype"]))

    def _is_quantised(self, key: str) -> bool:
        """Whether it is LeRobot's own depth video, as far as that shows."""
        if marked := depth_maps.is_marked(self._meta.features[key]):
            with suppress(HoneError, OSError):
                if name := self.first_file(key):
                    return self._video(key, name).bits == depth_maps.VIDEO_BITS
        return marked

    def _video(self, key: str, name: str) -> VideoReader:
        if key in self._videos and self._videos[key].name != name:
            self._videos.pop(key).close()
        if key not in self._videos:
            if not (path := path_within(self._meta.root, name)).is_file():
                raise MissingFramesError(f"the video {name} is missing")
            self._videos[key] = VideoReader(path, name, raw=key in self.depth)
        return self._videos[key]

    def _image(self, cell: Any, name: str, key: str, white: int = 255) -> Frame:
        """A cell has a PNG or JPEG file's bytes, or its path, or an array."""
        if isinstance(cell, np.ndarray):
            shape = [*map(int, self._meta.features[key]["shape"])]
            if cell.size != math.prod(shape) or cell.dtype.kind not in "iuf":
                raise HoneError(f"{name} has a row of {key} that is no array of {shape} numbers")
            if key in self.depth and depth.array_sides("depth", shape, np.dtype(float)):
                return cell.reshape(shape[1:] if shape[0] == 1 else shape)
            if not images.array_sides(key, shape, np.dtype(np.uint8)):
                raise DepthError(f"{key} has arrays of {shape}, which are not colour")
            return images.rgb(cell.reshape(shape), white, key)
        data = self._bytes(cell, name)
        if key in self.depth:
            if (found := depth_maps.decoded(data)) is None:
                raise HoneError(f"{name} has a row of {key} that is no whole depth map")
            return found
        if images.is_depth(data) or depth_maps.decoded(data) is not None:
            raise DepthError(f"{key} has an image with one channel of 16 bits, as depth does")
        image, sides = None, images.sides(data)
        if sides and max(sides) <= MAX_SIDE:
            image = images.decoded(data, cv2.IMREAD_COLOR)
        if image is None:
            raise HoneError(
                f"{name} has an image that is no whole PNG or JPEG, or has a side over {MAX_SIDE}"
            )
        return image[..., ::-1].astype(np.uint8, copy=False)

    def _bytes(self, cell: Any, name: str) -> bytes:
        """Of the image file that a cell holds or names. Any other cell has none."""
        data = cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell
        if isinstance(data, str):
            if not (path := path_within(self._meta.root, name := data)).is_file():
                raise MissingFramesError(f"the image {name} is missing")
            with path.open("rb") as file:
                data = file.read(_MAX_IMAGE_BYTES)
        if data is None:
            raise MissingFramesError(f"{name} has a row with no image")
        if not isinstance(data, bytes):
            return b""
        refuse_lfs_pointer(data, name)
        return data


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, dict) and not any(cell.values()))
