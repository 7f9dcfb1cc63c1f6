"""Frames to video and back, with every frame at a time stamp of its own."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from vla.config import Bound, Positive
from vla.errors import HoneError
from vla.files import refuse_lfs_pointer

if TYPE_CHECKING:  # PyAV and OpenCV load on first use, so that RL runs without them.
    import av

Frame = NDArray[np.uint8]
_ENCODERS = {"h264": "libx264", "av1": "libsvtav1", "lossless": "libx264rgb"}
_SMALL = 128 * 128
"""With no more pixels than this, a codec's threads cost more than they bring."""
_CHROMA = np.array([[0, 0, 0, 0], [-0.1482, -0.291, 0.4392, 128], [0.4392, -0.3678, -0.0714, 128]])
"""From RGB to BT.601's Cb and Cr. OpenCV is fastest with three rows, so the first is padding."""
_MAX_PIXELS = {"max_pixels": str(8256 * 8256)}


@dataclass
class Encoding:
    codec: Literal["h264", "av1", "lossless"] = "h264"
    """The video codec. Lossless is H.264 in RGB: it keeps every pixel, but no browser plays it."""
    crf: Annotated[int, Bound(lambda x: 0 <= x <= 51, "from 0 to 51")] = 18
    """Constant rate factor, from 0 to 51. Lower gives higher quality and larger files."""
    keyframes: Annotated[int, Positive] = 2
    """Keyframe interval, in frames. A short one makes seeking fast, and a long one files small."""

    def options(self) -> dict[str, str]:
        """For the encoder. Without B-frames, a file can be cut at any keyframe."""
        quality = {"qp": "0"} if self.codec == "lossless" else {"crf": str(self.crf)}
        if self.codec == "av1":  # To which a crf of 0 means its default.
            return {"g": str(self.keyframes), "crf": str(max(self.crf, 1)), "preset": "12"}
        return {"g": str(self.keyframes), "preset": "veryfast", "bf": "0", **quality}

    def pixel_format(self, height: int, width: int) -> str:
        if self.codec == "lossless":
            return "rgb24"
        return "yuv444p" if self.codec == "h264" and (height % 2 or width % 2) else "yuv420p"


def frame_rate(fps: float) -> Fraction:
    """The rate that a video of `fps` frames a second really has."""
    return max(Fraction(fps).limit_denominator(1001), Fraction(1, 1001))


@contextmanager
def _restoring_scheduler() -> Iterator[None]:
    """As root, SVT-AV1 makes its caller a real-time thread, which then starves all others."""
    if not hasattr(os, "sched_getscheduler"):
        yield
        return
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        if os.sched_getscheduler(0) != policy:
            os.sched_setscheduler(0, policy, priority)


def _yuv420(frame: Frame) -> Frame:
    """Faster than FFmpeg. OpenCV alone would take the colour of one pixel in four, not the mean."""
    import cv2

    height, width, _ = frame.shape
    planes = np.asarray(cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420), np.uint8)
    half = cv2.resize(frame, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    chroma = planes.reshape(-1)[height * width :].reshape(2, height // 2, width // 2)
    _, chroma[0], chroma[1] = cv2.split(cv2.transform(half, _CHROMA))
    return planes


class VideoWriter:
    """An MP4 file. Its size is that of the first frame."""

    def __init__(self, file: Path | BinaryIO, fps: float, encoding: Encoding) -> None:
        import av
        from av.video.reformatter import VideoReformatter

        os.environ.setdefault("SVT_LOG", "0")  # That encoder prints past FFmpeg's own log.
        self.count, self.bytes = 0, 0
        """The frames added, and the size of those that the encoder has finished."""
        self._encoding, self._reformatter = encoding, VideoReformatter()
        if isinstance(file, Path):
            self._container = av.open(str(file.absolute()), "w", "mp4", {"movflags": "faststart"})
        else:
            self._container = av.open(file, "w", "mp4")
        name = _ENCODERS[encoding.codec]
        stream = self._container.add_stream(name, frame_rate(fps), encoding.options())
        assert isinstance(stream, av.VideoStream)
        self._stream = stream

    def add(self, frame: Frame, *, key: bool = False) -> None:
        """With `key`, decoding can begin at this frame."""
        import av
        from av.video.frame import PictureType

        if not self.count:
            self._begin(*frame.shape[:2])
        frame = np.ascontiguousarray(frame)
        if self._format == "yuv420p" and not (frame.shape[0] % 2 or frame.shape[1] % 2):
            image = av.VideoFrame.from_numpy_buffer(_yuv420(frame), format="yuv420p")
        else:
            image = av.VideoFrame.from_numpy_buffer(frame, format="rgb24")
            image = self._reformatter.reformat(image, format=self._format, threads=1)
        image.pts, self.count = self.count, self.count + 1
        image.pict_type = PictureType.I if key else PictureType.NONE
        self._encode(image)

    def close(self) -> None:
        with self._container:
            if self.count:
                self._encode(None)

    def _begin(self, height: int, width: int) -> None:
        import av

        codec = self._stream.codec_context
        codec.height, codec.width = height, width
        codec.pix_fmt = self._format = self._encoding.pixel_format(height, width)
        codec.thread_type, codec.thread_count = "FRAME", int(height * width <= _SMALL)
        try:
            with _restoring_scheduler():
                codec.open()
        except av.FFmpegError as error:
            raise HoneError(
                f"The codec {self._encoding.codec} refuses frames of {height}x{width} at "
                f"{float(codec.framerate or 0):g} a second ({error.strerror}). Choose another."
            ) from error

    def _encode(self, image: "av.VideoFrame | None") -> None:
        for packet in self._stream.encode(image):
            self.bytes += packet.size
            packet.duration = packet.duration or 1  # Or the last frame may be given no time.
            self._container.mux_one(packet)


class VideoReader:
    """An MP4, Matroska or AVI file. Playlists, which can name other files or URLs, are refused."""

    def __init__(self, file: Path | bytes, name: str = "its video", *, raw: bool = False) -> None:
        """With `raw`, a frame is its first plane as it is stored, uint16 [H, W], as for depth."""
        import av
        from av.video.reformatter import VideoReformatter

        self.name, self._reformatter, self._fresh = name, VideoReformatter(), True
        self._raw = raw
        with ExitStack() as stack, self._decoding_errors():
            data = io.BytesIO(file) if isinstance(file, bytes) else file.open("rb")
            kind = self._kind(stack.enter_context(data).read(40))
            data.seek(0)
            alone = {"protocol_whitelist": "none", **_MAX_PIXELS}
            self._container = stack.enter_context(
                av.open(data, "r", kind, alone, metadata_errors="replace")
            )
            streams = self._container.streams.video
            if not streams or not streams[0].codec_context or not streams[0].time_base:
                raise HoneError(f"{name} holds no frames that can be decoded")
            self._stream, self._tick = streams[0], float(streams[0].time_base)
            codec = self._stream.codec_context
            self.height, self.width = codec.height, codec.width
            self.count = self._stream.frames
            """The frames that it claims to have, or 0 if it does not say."""
            self.rate = float(self._stream.average_rate or 0)
            """Frames a second on average, or 0 if it does not say."""
            channels = codec.format.components if codec.format else ()
            self.bits, self.grey = max((c.bits for c in channels), default=8), len(channels) == 1
            codec.options = dict(_MAX_PIXELS)
            codec.thread_type, codec.thread_count = "AUTO", int(self.height * self.width <= _SMALL)
            self.close = stack.pop_all().close

    def frames(self) -> Iterator[Frame]:
        """All of them."""
        with self._decoding_errors():
            yield from map(self._pixels, self._decode(0))

    def times(self) -> list[float]:
        """When each frame is shown, in seconds from the first. Ask first; nothing is decoded."""
        with self._decoding_errors():
            self._fresh = False
            packets = [
                (packet.dts if packet.pts is None else packet.pts, packet.is_discard)
                for packet in self._container.demux(self._stream)
                if packet.size and not packet.is_corrupt
            ]
        # An edit list may leave frames out of the index, and AVI counts those that were dropped.
        indexed = len(self._stream.index_entries) if "mp4" in self._container.format.name else 0
        if len(packets) < indexed:
            raise HoneError(f"{self.name} is cut off after {len(packets)} of {indexed} frames")
        stamps = sorted(stamp for stamp, hidden in packets if stamp is not None and not hidden)
        return [(stamp - stamps[0]) * self._tick for stamp in stamps]

    def upright(self, numbers: Iterable[int]) -> Iterator[Frame]:
        """The frames with these numbers, which never fall, turned as a player would turn them."""
        images, reached = enumerate(self._decode(0)), -1
        with self._decoding_errors():
            for number in numbers:
                if number > reached:
                    image = next((decoded for index, decoded in images if index == number), None)
                    if image is None:
                        raise HoneError(f"{self.name} has no frame {number}, and may be cut off")
                    turned = np.rot90(self._pixels(image), round(image.rotation / 90))
                    frame, reached = np.ascontiguousarray(turned), number
                yield frame

    def at(self, times: Iterable[float], tolerance: float) -> Iterator[Frame]:
        """The frame that is nearest to each of `times`, in seconds, and within `tolerance` of it.

        Times that rise are decoded in one pass, from the keyframe before the first.
        """
        images: Iterator[av.VideoFrame] = iter(())
        near: list[av.VideoFrame] = []
        last = np.inf
        with self._decoding_errors():
            for time in times:
                if time < last:
                    images, near = self._decode(time + min(tolerance, 1e-3)), []
                last = time
                while not near or near[-1].time < time - min(tolerance, 1e-3):
                    if (image := next(images, None)) is None:
                        break
                    near = [*near[-1:], image]
                gaps = [abs(image.time - time) for image in near]
                if not gaps or min(gaps) > tolerance:
                    raise HoneError(f"{self.name} has no frame at {time:.3f} s. Is it cut off?")
                yield self._pixels(near[gaps.index(min(gaps))])

    def latest(self, times: Iterable[float], longest: float) -> Iterator[Frame]:
        """The frame shown at each of `times`, which rise, for a camera slower than they are.

        One is shown for at most `longest` seconds, and the last for as long as the others.
        """
        images: Iterator[av.VideoFrame] | None = None
        shown = frame = None
        with self._decoding_errors():
            for time in times:
                if images is None:
                    images = self._decode(time + 1e-3)
                    following = next(images, None)
                while following and (shown is None or following.time <= time + 1e-3):
                    shown, following, frame = following, next(images, None), None
                most = longest if following else 1.5 / self.rate
                if shown is None or not -1 / self.rate < time - shown.time < most:
                    raise HoneError(f"{self.name} has no frame at {time:.3f} s. Is it cut off?")
                yield (frame := self._pixels(shown) if frame is None else frame)

    def _decode(self, since: float) -> Iterator["av.VideoFrame"]:
        """From the last keyframe that is not after `since`."""
        if since or not self._fresh:
            self._container.seek(int(min(max(since, 0), 1e8) / self._tick), stream=self._stream)
        self._fresh = False
        for image in self._container.decode(self._stream):
            if image.is_corrupt or image.pts is None:
                raise HoneError(f"{self.name} has a damaged frame")
            yield image

    def _pixels(self, image: "av.VideoFrame") -> NDArray[Any]:
        if self._raw:
            plane, kind = image.planes[0], ">u2" if image.format.is_big_endian else "<u2"
            rows = np.frombuffer(bytes(plane), kind).reshape(plane.height, -1)
            return rows[:, : plane.width].astype(np.uint16)
        rgb = self._reformatter.reformat(image, format="rgb24", threads=1)
        return rgb.to_ndarray().astype(np.uint8, copy=False)

    def _kind(self, head: bytes) -> str:
        """FFmpeg is told the container, since it would also recognise a playlist."""
        if head[4:8] in (b"ftyp", b"moov", b"mdat", b"free", b"wide"):
            return "mp4"
        if head.startswith(b"\x1aE\xdf\xa3"):
            return "matroska"
        if head.startswith(b"RIFF") and head[8:12] == b"AVI ":
            return "avi"
        refuse_lfs_pointer(head, self.name)
        raise HoneError(f"{self.name} is not an MP4, Matroska or AVI file, and no other is read")

    @contextmanager
    def _decoding_errors(self) -> Iterator[None]:
        import av

        try:
            yield
        except av.FFmpegError as error:
            raise HoneError(f"{self.name} cannot be decoded ({error.strerror})") from error


def encode(frames: Iterable[Frame], fps: float, encoding: Encoding) -> bytes:
    writer = VideoWriter(buffer := io.BytesIO(), fps, encoding)
    with closing(writer):
        for frame in frames:
            writer.add(frame)
    return buffer.getvalue()


def decode(data: bytes) -> Iterator[Frame]:
    """The inverse of `encode`."""
    with closing(VideoReader(data)) as reader:
        yield from reader.frames()
