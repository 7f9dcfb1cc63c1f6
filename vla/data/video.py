"""Frames to video and back, with every frame at a time stamp of its own."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

import av
import numpy as np
from numpy.typing import NDArray

from vla.config import Bound, Positive
from vla.errors import HoneError

Frame = NDArray[np.uint8]
_ENCODERS = {"h264": "libx264", "av1": "libsvtav1", "lossless": "libx264rgb"}


@dataclass
class Encoding:
    codec: Literal["h264", "av1", "lossless"] = "h264"
    """Lossless is H.264 in RGB, which keeps every pixel, and which browsers do not play."""
    crf: Annotated[int, Bound(lambda x: 0 <= x <= 51, "from 0 to 51")] = 18
    """Lower is truer, and larger."""
    keyframes: Annotated[int, Positive] = 2
    """Frames from one to the next. Few make a random frame quick to read, and many a small file."""


class VideoWriter:
    """An MP4 file. Its size is that of the first frame."""

    def __init__(self, file: Path | BinaryIO, fps: float, encoding: Encoding) -> None:
        self.count, self._encoding = 0, encoding
        self._container = av.open(file, "w", format="mp4")
        options = {"g": str(encoding.keyframes)}
        options |= {"qp": "0"} if encoding.codec == "lossless" else {"crf": str(encoding.crf)}
        rate = Fraction(fps).limit_denominator(1001)
        stream = self._container.add_stream(_ENCODERS[encoding.codec], rate, options)
        assert isinstance(stream, av.VideoStream)
        self._stream = stream

    def add(self, frame: Frame) -> None:
        if not self.count:
            codec, (height, width, _) = self._stream.codec_context, frame.shape
            codec.height, codec.width = height, width
            halved = "yuv444p" if height % 2 or width % 2 else "yuv420p"
            codec.pix_fmt = "rgb24" if self._encoding.codec == "lossless" else halved
        picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")
        picture.pts, self.count = self.count, self.count + 1
        self._container.mux(self._stream.encode(picture))

    def close(self) -> None:
        if self.count:
            self._container.mux(self._stream.encode())
        self._container.close()


def encode(frames: Iterable[Frame], fps: float, encoding: Encoding) -> bytes:
    writer = VideoWriter(buffer := io.BytesIO(), fps, encoding)
    for frame in frames:
        writer.add(frame)
    writer.close()
    return buffer.getvalue()


def decode(data: bytes) -> Iterator[Frame]:
    """What `encode` was given."""
    try:
        with av.open(io.BytesIO(data), "r", format="mp4") as container:
            for picture in container.decode(video=0):
                yield picture.to_ndarray(format="rgb24").astype(np.uint8, copy=False)
    except av.FFmpegError as error:
        raise HoneError(f"its video cannot be decoded ({error.strerror})") from error
