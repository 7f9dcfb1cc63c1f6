"""A video with a critic's curve drawn beside the image as it plays."""

import io
import math
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from algos.reports.dataset_page import mosaic
from algos.reports.markup import colour
from algos.reports.score_curves import Axes, ProgressCurve
from algos.tracking import progress
from vla.data.footage import Footage
from vla.data.video import Encoding, Frame, VideoWriter
from vla.spec import Camera

_SIDE, _MAX_FPS, _MAX_FRAMES = 640, 15, 3600
_WIDTH, _MIN_HEIGHT = 560, 360
_LEFT, _RIGHT, _TOP, _BOTTOM, _MARGIN = 64, 28, 124, 40, 20
_TEXT, _SOFT, _GRID = "#1c1c1c", "#777777", "#e2e2e2"
PROGRESS, DONE = colour(0), colour(1)
_SUBPIXEL, _WEIGHT = 4, 400


def write_videos(
    footage: Footage, curve: ProgressCurve, file: Path, check_stop: Callable[[], None]
) -> bytes:
    """Write it to `file`, and return the same video without the curve. A long one drops frames."""
    count = len(footage.times)
    stride = max(math.ceil(footage.fps / _MAX_FPS - 0.01), math.ceil(count / _MAX_FRAMES))
    rate, side = footage.fps / stride, _SIDE // math.ceil(len(footage.cameras) ** 0.5)
    times = np.arange(math.ceil((count - 1) / stride) + 1) / rate
    times[-1], buffer, panel = footage.times[-1], io.BytesIO(), None
    with ExitStack() as stack:
        plain = stack.enter_context(closing(VideoWriter(buffer, rate, Encoding("h264", 28, 30))))
        both = stack.enter_context(closing(VideoWriter(file, rate, Encoding("h264", 23, 60))))
        advance = stack.enter_context(progress.bar("video", len(times)))
        # A little late, since time stamps are rounded.
        for index, frames in enumerate(footage.at(times + 0.25 / footage.fps, side)):
            check_stop()
            cameras = [Camera(name, *frame.shape[:2]) for name, frame in frames.items()]
            image = mosaic(cameras, frames.values(), side)
            panel = panel or _Panel(curve, max(len(image), _MIN_HEIGHT))
            spare = panel.height - len(image)
            padded = np.pad(image, ((spare // 2, spare - spare // 2), (0, 0), (0, 0)))
            plain.add(image)
            both.add(np.hstack([padded, panel.at(float(times[index]))]))
            advance(index + 1, "frames")
    return buffer.getvalue()


class _Panel:
    """The chart. What is yet to come is pale."""

    def __init__(self, curve: ProgressCurve, height: int) -> None:
        self.height, self._curve, self._axes = height, curve, Axes([curve])
        self._font = cv2.FontFace("sans")
        self._rows = [("progress", PROGRESS, curve.assessment.progress)]
        if curve.assessment.done is not None:
            self._rows.append(("probability of done", DONE, curve.assessment.done))
        axes, blank = self._axes, np.full((height, _WIDTH, 3), 255, np.uint8)
        self._write(blank, self._title(), _MARGIN, 34, _TEXT, 19)
        for index, (name, _, _) in enumerate(self._rows):
            self._write(blank, name, _MARGIN + 190 * index, 64, _SOFT, 14)
        for level in axes.levels:
            y = round(self._pixel(0, axes.y(level))[1])
            cv2.line(blank, (_LEFT, y), (_WIDTH - _RIGHT, y), _rgb(_GRID))
            self._write(blank, f"{level:.0%}", _LEFT - 8, y + 5, _SOFT, 13, align=1)
        for time in axes.times:
            x = round(self._pixel(time / axes.span, 0)[0])
            self._write(blank, f"{time:g} s", x, height - _BOTTOM + 22, _SOFT, 13, align=0.5)
        self._past = blank.copy()
        for _, color, values in reversed(self._rows):
            for segment in axes.segments(curve, values):
                points = np.array([self._pixel(*point) for point in segment]) * 2**_SUBPIXEL
                line = [points.round().astype(np.int32)]
                cv2.polylines(self._past, line, False, _rgb(color), 2, cv2.LINE_AA, _SUBPIXEL)
        self._future = cv2.addWeighted(self._past, 0.22, blank, 0.78, 0).astype(np.uint8)

    def at(self, time: float) -> Frame:
        curve, axes = self._curve, self._axes
        x, image = round(self._pixel(time / axes.span, 0)[0]), self._future.copy()
        image[:, :x] = self._past[:, :x]
        cv2.line(image, (x, _TOP), (x, self.height - _BOTTOM), _rgb(_SOFT))
        row = max(int(np.searchsorted(curve.seconds, time + 1e-3, "right")) - 1, 0)
        for index, (_, color, values) in reversed([*enumerate(self._rows)]):
            left = _MARGIN + 190 * index
            if not curve.assessment.readable[row]:
                self._write(image, "unreadable", left, 96, _SOFT, 22)
                continue
            self._write(image, f"{values[row]:z.0%}", left, 98, color, 30)
            y = round(self._pixel(0, self._height_at(time, row, values))[1])
            cv2.circle(image, (x, y), 5, _rgb(color), cv2.FILLED, cv2.LINE_AA)
        if curve.done_seconds is not None and time + 1e-3 >= curve.done_seconds:
            self._write(image, "called done", _WIDTH - _RIGHT, 64, _SOFT, 14, align=1)
            when = f"{curve.done_seconds:.1f} s"
            self._write(image, when, _WIDTH - _RIGHT, 98, _TEXT, 30, align=1)
        return image

    def _height_at(self, time: float, row: int, values: NDArray[np.float32]) -> float:
        rows = [r for r in range(len(values))[row : row + 2] if np.isfinite(values[r])]
        heights = [self._axes.y(float(values[r])) for r in rows]
        return float(np.interp(time, self._curve.seconds[rows], heights))

    def _pixel(self, across: float, down: float) -> tuple[float, float]:
        width, height = _WIDTH - _LEFT - _RIGHT, self.height - _TOP - _BOTTOM
        return _LEFT + width * across, _TOP + height * down

    def _title(self) -> str:
        text = "".join(c if c.isprintable() else " " for c in self._curve.instruction[:200])
        while self._width(text, 19) > _WIDTH - 2 * _MARGIN:
            text = f"{text[:-2]}…"
        return text

    def _width(self, text: str, size: int) -> int:
        return cv2.getTextSize((0, 0), text, (0, 0), self._font, size, _WEIGHT)[2]

    def _write(
        self, image: Frame, text: str, x: int, y: int, color: str, size: int, align: float = 0
    ) -> None:
        """`align` is the fraction of the text that lies left of `x`."""
        x -= round(align * self._width(text, size)) if align else 0
        cv2.putText(image, text, (x, y), _rgb(color), self._font, size, _WEIGHT)


def _rgb(color: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(color[1:]))
