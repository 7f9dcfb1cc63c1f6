"""Series of numbered files, each of which takes whole episodes until it is full."""

from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from vla.data.columns import frame_per_step
from vla.data.episode import Episode
from vla.data.formats.lerobot import names, stats
from vla.data.video import Encoding, VideoWriter

CHUNK = 1000
"""Files to a folder."""
DATA_MB, VIDEO_MB = 100, 200
_GROUP_BYTES = 2**19
"""Short episodes share a row group, since a writer holds 1.5 kB for each column of each group."""
_SECONDS = 1000
"""From 1,024 s on, float32 times are further apart than LeRobot's tolerance of 0.1 ms."""


class _FileSeries(ABC):
    def __init__(self, out: Path, template: str, key: str = "") -> None:
        self._out, self._template, self._key, self._number = out, template, key, 0

    @abstractmethod
    def close(self) -> None: ...

    def _place(self, *, full: bool) -> dict[str, int]:
        if full:
            self.close()
            self._number += 1
        return {"chunk_index": self._number // CHUNK, "file_index": self._number % CHUNK}

    def _path(self) -> Path:
        path = self._out / self._template.format(video_key=self._key, **self._place(full=False))
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


class ParquetSeries(_FileSeries):
    def __init__(self, out: Path, template: str) -> None:
        super().__init__(out, template)
        self._writer: pq.ParquetWriter | None = None
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = 0

    def place(self) -> dict[str, int]:
        """The file that the next table goes into."""
        size = self._path().stat().st_size + self._waiting_bytes if self._writer else 0
        return self._place(full=size >= DATA_MB * 2**20)

    def add(self, table: pa.Table) -> None:
        """It is kept whole, in one row group."""
        if not self._writer:
            self._writer = pq.ParquetWriter(self._path(), table.schema)
        self._waiting.append(table)
        self._waiting_bytes += table.nbytes
        if self._waiting_bytes >= _GROUP_BYTES:
            self._write(self._writer)

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            with writer:
                self._write(writer)

    def _write(self, writer: pq.ParquetWriter) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if waiting:
            writer.write_table(pa.concat_tables(waiting))


class VideoSeries(_FileSeries):
    """One camera's videos. An encoder lasts as long as its file, and nothing is written twice."""

    _writer: VideoWriter | None = None

    def __init__(self, out: Path, camera: str, fps: float, encoding: Encoding) -> None:
        super().__init__(out, names.VIDEO_PATH, names.IMAGES + camera)
        self._camera, self._fps, self._encoding = camera, fps, encoding

    def add(self, episode: Episode) -> tuple[dict[str, float], NDArray[np.int64]]:
        """Returns its location and pixel histogram. A final frame goes just after its span."""
        steps, count, writer = len(episode), len(episode.states), self._writer
        full = writer is not None and (
            writer.bytes >= VIDEO_MB * 2**20 or writer.count + count > _SECONDS * self._fps
        )
        place = self._place(full=full)
        if not self._writer:
            self._writer = VideoWriter(self._path(), self._fps, self._encoding)
        first, histogram = self._writer.count, np.zeros((3, 256), np.int64)
        for step, frame in enumerate(frame_per_step(episode, self._camera, count)):
            # With keyframes at both ends, LeRobot can cut an episode out without encoding it again.
            self._writer.add(frame, key=step in (0, steps))
            if step < steps:
                histogram += stats.pixel_histogram(frame, step)
        span = {"from_timestamp": first / self._fps, "to_timestamp": (first + steps) / self._fps}
        return {**place, **span}, histogram

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()
