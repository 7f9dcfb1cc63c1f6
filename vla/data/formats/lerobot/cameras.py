"""A dataset's cameras, whose frames are in videos or are images among the rows."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vla.data.dataset import MAX_SIDE, MissingFramesError, inside
from vla.data.formats import images
from vla.data.formats.lerobot.meta import Meta
from vla.data.formats.lerobot.tables import Tables
from vla.data.video import Frame, VideoReader
from vla.errors import HoneError

_MAX_IMAGE_BYTES = 2**28


class Cameras:
    """Each is known by its column. `rows` are the episodes that are present."""

    def __init__(self, meta: Meta, tables: Tables, rows: Sequence[int], fps: float) -> None:
        self._meta, self._tables, self._rows, self._fps = meta, tables, rows, fps
        self._videos: dict[str, VideoReader] = {}
        visual = {k: v for k, v in meta.features.items() if v["dtype"] in ("video", "image")}
        self.depth = [key for key, feature in visual.items() if _is_depth(feature)]
        self.colour = [key for key in visual if key not in self.depth]

    def close(self) -> None:
        while self._videos:
            self._videos.popitem()[1].close()

    def names(self) -> dict[str, str]:
        """Hone's name -> column. It is the last part, or as much more as tells them apart."""
        for pattern in (r".*\.", r"^observation\.images?\.", "^"):
            found = {re.sub(pattern, "", key): key for key in self.colour}
            if len(found) == len(self.colour):
                break
        return found

    def first_file(self, key: str) -> str | None:
        """The first that there is with frames of this camera."""
        video = key if self._meta.features[key]["dtype"] == "video" else None
        inside(self._meta.root, self._meta.file(self._rows[0], video))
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
        if name := self.first_file(key):
            with suppress(HoneError, OSError, LookupError, ValueError):
                if self._meta.features[key]["dtype"] == "image":
                    (cell,) = self._tables.cells(name, range(1), key)
                    return self._image(cell, name).shape[:2]
                if (video := self._video(key, name)).height:
                    return video.height, video.width
        return self.declared_size(key)

    def frames(
        self, key: str, row: int, rows: range, times: NDArray[np.float64], count: int
    ) -> Iterator[Frame]:
        """One for each of an episode's `rows`, and then up to `count` those that follow."""
        if self._meta.features[key]["dtype"] == "image":
            name = self._meta.file(row)
            return (self._image(cell, name) for cell in self._tables.cells(name, rows, key))
        video = self._video(key, self._meta.file(row, key))
        start, end = self._meta.span(row, key, self._fps)
        # Where there are as many frames as rows, each row has its own, whatever its time stamp.
        if not start and video.count == count == len(rows):
            return islice(video.frames(), count)
        if end is not None and round((end - start) * self._fps) == len(rows):
            times = np.arange(count) / self._fps
        elif end is not None and start + times.max() > end - 0.5 / self._fps:
            raise HoneError(
                f"its rows run to {times.max():.3f} s, and meta/episodes gives it "
                f"{end - start:.3f} s of {video.name}"
            )
        return video.at((start + times).tolist(), 0.5 / self._fps)

    def _video(self, key: str, name: str) -> VideoReader:
        if key in self._videos and self._videos[key].name != name:
            self._videos.pop(key).close()
        if key not in self._videos:
            if not (path := inside(self._meta.root, name)).is_file():
                raise MissingFramesError(f"the video {name} is missing")
            self._videos[key] = VideoReader(path, name)
        return self._videos[key]

    def _image(self, cell: Any, name: str) -> Frame:
        """A cell has a PNG or JPEG file's bytes, or its path."""
        data = cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell
        if isinstance(data, str):
            if not (path := inside(self._meta.root, name := data)).is_file():
                raise MissingFramesError(f"the image {name} is missing")
            with path.open("rb") as file:
                data = file.read(_MAX_IMAGE_BYTES)
        if data is None:
            raise MissingFramesError(f"{name} has a row with no image")
        picture, sides = None, images.sides(data) if isinstance(data, bytes) else None
        if sides and max(sides) <= MAX_SIDE:
            picture = images.decoded(data, cv2.IMREAD_COLOR)
        if picture is None:
            raise HoneError(
                f"{name} has an image that is no whole PNG or JPEG, or has a side over {MAX_SIDE}"
            )
        return picture[..., ::-1].astype(np.uint8, copy=False)


def _is_depth(feature: Mapping[str, Any]) -> bool:
    infos = (feature.get(key) for key in ("info", "video_info"))
    marks = ("is_depth_map", "video.is_depth_map")
    return any(info.get(mark) for info in infos if isinstance(info, dict) for mark in marks)
