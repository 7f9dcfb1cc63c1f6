"""Episodes as a LeRobot v3.0 dataset."""

import json
import math
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from vla.data.columns import EpisodeMetadata, frame_per_step, step_outcomes
from vla.data.episode import Changes, Episode
from vla.data.formats.lerobot import depth_maps, names, rolling, sidecar, stats, subtasks
from vla.data.formats.writing import ExportOptions
from vla.data.limits import MAX_WIDTH
from vla.data.store import png
from vla.data.video import Encoding, frame_rate
from vla.errors import HoneError
from vla.files import write_bytes, write_json
from vla.spec import Camera

Columns = dict[str, NDArray[Any]]
"""Each is [T, width]."""
_PLAIN = re.compile(r"[\w.+@ -]{1,100}")
_TOLERANCE = 1e-4
"""By default, LeRobot refuses a frame that is more seconds than this from its row's time stamp."""
_BATCH = 32
"""Episodes whose descriptions are made into a table at once."""


def write(episodes: Iterable[tuple[str, Episode]], out: Path, options: ExportOptions) -> list[str]:
    for camera in options.spec.cameras:
        if not _PLAIN.fullmatch(camera.name):
            raise HoneError(
                f"The camera {camera.name!r} cannot name a folder of a LeRobot dataset. "
                f"Rename it, as in read.cameras.front={camera.name}."
            )
    with ExitStack() as stack:
        export = _Export(out, options, stack)
        for split, episode in episodes:
            export.add(split, episode)
        export.finish()
    return list(export.notes)


class _Export:
    def __init__(self, out: Path, options: ExportOptions, stack: ExitStack) -> None:
        self.out, self.options, self.fps = out, options, float(frame_rate(options.spec.control_hz))
        self.count, self.frames = 0, 0
        self.tasks: dict[str, int] = {}
        self.subtasks: dict[int, Changes] = {}
        """By the number of each episode that has any."""
        self.splits: dict[str, tuple[int, int]] = {}
        self.notes: dict[str, None] = {}
        self.schema: Columns = {}
        """The first episode's columns, with no rows."""
        self.rows: list[dict[str, Any]] = []
        (out / "meta").mkdir()
        self.lines = stack.enter_context((out / sidecar.LINES).open("w", encoding="utf-8"))
        self.spill = stack.enter_context(TemporaryFile(dir=out))  # noqa: SIM115
        self.data = stack.enter_context(closing(rolling.ParquetSeries(out, names.DATA_PATH)))
        self.index = stack.enter_context(closing(rolling.ParquetSeries(out, names.EPISODES_PATH)))
        self.videos = {
            names.IMAGES + camera.name: stack.enter_context(
                closing(rolling.VideoSeries(out, camera.name, self.fps, options.video))
            )
            for camera in options.spec.rgb_cameras
        }
        self.histograms: dict[str, NDArray[np.int64]] = {}
        self.pool = stack.enter_context(ThreadPoolExecutor(len(self.videos) or 1))

    def add(self, split: str, episode: Episode) -> None:
        """Each camera is encoded in a thread, while this one writes the numbers."""
        jobs = {key: self.pool.submit(video.add, episode) for key, video in self.videos.items()}
        steps = len(episode)
        tasks = [t.encode(errors="replace").decode() for t in episode.instructions_at(range(steps))]
        columns = self._columns(episode, [self.tasks.setdefault(t, len(self.tasks)) for t in tasks])
        tasks = [*dict.fromkeys(tasks)]
        if episode.subtasks:
            self.subtasks[self.count] = episode.subtasks
        extras = self._extras(episode)
        if not self.count:
            self.schema = {name: column[:0].copy() for name, column in (columns | extras).items()}
            width = sum(column.shape[1] for column in self.schema.values())
            self.totals = stats.ExactStats(width, self.spill)
        for name in (name for name in self.schema if name not in columns):
            if name not in extras:
                self.notes[f"{name} is 0 in the episodes that lack it."] = None
            columns[name] = extras.get(name, np.zeros_like(self.schema[name], shape=(steps, 1)))
            columns[name] = np.broadcast_to(columns[name], (steps, self.schema[name].shape[1]))

        row: dict[str, Any] = {"episode_index": self.count, "tasks": tasks, "length": steps}
        row |= {f"data/{name}": number for name, number in self.data.place().items()}
        row |= {"dataset_from_index": self.frames, "dataset_to_index": self.frames + steps}
        maps, histograms = self._depth(episode)
        self.data.add(pa.table({name: _arrow(column) for name, column in columns.items()} | maps))
        numbers = np.concatenate([*columns.values()], 1, dtype=np.float64)
        numbers[~np.isfinite(numbers)] = 0  # An extra may hold NaN, and JSON may not.
        self.totals.add(numbers)
        summary = stats.of_rows(numbers)
        for key, job in jobs.items():
            place, histograms[key] = job.result()
            row |= {f"videos/{key}/{name}": value for name, value in place.items()}
        self.histograms = {key: x + self.histograms.get(key, 0) for key, x in histograms.items()}
        for key, values in self._stats(summary, histograms, steps).items():
            row |= {f"stats/{key}/{name}": value for name, value in values.items()}
        self.rows.append(row)
        if len(self.rows) == _BATCH:
            self._flush()

        check = sidecar.checksum(columns, (row[f"videos/{key}/from_timestamp"] for key in jobs))
        shapes = {k: v.shape[1:] for k, v in episode.extras.items() if names.EXTRAS + k in extras}
        entry = sidecar.SidecarEntry(check, EpisodeMetadata.of(episode), shapes)
        print(entry.to_json(), file=self.lines)
        self.splits[split] = self.splits.get(split, (self.count,))[0], self.count + 1
        self.count, self.frames = self.count + 1, self.frames + steps
        if histograms and np.setdiff1d(np.arange(steps), episode.frame_steps).size:
            self.notes["A step at which no frame was taken shows the last one before it."] = None

    def finish(self) -> None:
        self._flush()
        if self.subtasks:
            self.data.close()
            subtasks.add_columns(self.out, self.subtasks, self.fps)
        meta, everything = self.out / "meta", self.totals.stats()
        write_json(meta / "stats.json", self._stats(everything, self.histograms, self.frames))
        pq.write_table(_tasks(self.tasks), meta / "tasks.parquet")
        sidecar.write_header(self.out, self.options.spec)
        info = {
            "codebase_version": "v3.0",
            "robot_type": None,
            "total_episodes": self.count,
            "total_frames": self.frames,
            "total_tasks": len(self.tasks),
            "chunks_size": rolling.CHUNK,
            "data_files_size_in_mb": rolling.DATA_MB,
            "video_files_size_in_mb": rolling.VIDEO_MB,
            "fps": _whole(self.fps),
            "splits": {name: f"{first}:{end}" for name, (first, end) in self.splits.items()},
            "data_path": names.DATA_PATH,
            "video_path": names.VIDEO_PATH if self.videos else None,
            "features": self._features() | (subtasks.FEATURES if self.subtasks else {}),
        }
        write_json(meta / "info.json", info)
        if self.videos and self.options.video.codec != "lossless":
            self.notes["The videos are lossy. The codec `lossless` keeps every pixel."] = None
        self.notes[
            "LeRobot's columns show an unknown reward as 0, and an unknown success as false, and "
            f"have no row after the last action. Hone reads all that back from {sidecar.LINES}."
        ] = None

    def _columns(self, episode: Episode, tasks: list[int]) -> Columns:
        steps, parts = np.arange(len(episode)), step_outcomes(episode, self.options.gamma)
        parts["done"] = parts["terminated"] | parts["truncated"]
        times = (steps / self.fps).astype(np.float32)
        if self.videos and abs(times - steps / self.fps).max() > _TOLERANCE:
            self.notes[
                "An episode is too long for float32 time stamps to keep within LeRobot's "
                f"tolerance. Open the dataset with tolerance_s={0.25 / self.fps:.2g}."
            ] = None
        indices = times, steps, np.full_like(steps, self.count), self.frames + steps
        columns: dict[str, Any] = {
            names.ACTION: episode.actions.astype(np.float32),
            names.STATE: episode.states[steps].astype(np.float32),
            **{column: parts[part] for part, column in names.OUTCOME.items()},
            **dict(zip(names.INDICES, (*indices, np.array(tasks, steps.dtype)), strict=True)),
        }
        return {name: x.reshape(len(steps), -1) for name, x in columns.items() if x.size}

    def _depth(self, episode: Episode) -> tuple[dict[str, pa.Array], dict[str, NDArray[np.int64]]]:
        """Each depth camera's column, and its histogram."""
        maps, histograms, steps = {}, {}, len(episode)
        for camera in (camera for camera in self.options.spec.cameras if camera.depth):
            key = names.IMAGES + camera.name
            frames = [*frame_per_step(episode, camera.name, len(episode.states))]
            maps[key] = depth_maps.image_column(frames[:steps])
            histograms[key] = stats.depth_histogram(frames[:steps])
            for frame in frames[steps:]:
                write_bytes(self.out / depth_maps.last_file(key, self.count), png(frame).tobytes())
        return maps, histograms

    def _extras(self, episode: Episode) -> Columns:
        """Those with a row of numbers for each action, and of the form that the first one's had."""
        kept = {}
        for name, array in episode.extras.items():
            key, width = names.EXTRAS + name, math.prod(array.shape[1:])
            fits = array.shape[:1] == (len(episode),) and array.dtype.kind in "biuf"
            if self.count:
                first = self.schema.get(key)
                fits &= first is not None and (first.dtype, first.shape[1]) == (array.dtype, width)
            if fits and 0 < width <= MAX_WIDTH and _PLAIN.fullmatch(name):
                kept[key] = array.reshape(len(episode), width)
            else:
                self.notes[
                    f"The extra {name!r} is left out where it is not a row of numbers for each "
                    "action, with a plain name, in the same form as in the first episode."
                ] = None
        return kept

    def _stats(
        self, numbers: stats.Stats, histograms: dict[str, NDArray[np.int64]], count: int
    ) -> dict[str, dict[str, list[Any]]]:
        found, start = {}, 0
        for key, column in self.schema.items():
            end = start + column.shape[1]
            found[key], start = {name: value[start:end] for name, value in numbers.items()}, end
        found |= {key: stats.of_histogram(counts) for key, counts in histograms.items()}
        return {
            key: {name: value.tolist() for name, value in values.items()} | {"count": [count]}
            for key, values in found.items()
        }

    def _flush(self) -> None:
        if self.rows:
            place = {f"meta/episodes/{name}": number for name, number in self.index.place().items()}
            self.index.add(pa.Table.from_pylist([row | place for row in self.rows]))
            self.rows = []

    def _features(self) -> dict[str, dict[str, Any]]:
        spec = self.options.spec
        labels = {names.ACTION: spec.action.names, names.STATE: spec.state_names}
        return {
            key: {"dtype": column.dtype.name, "shape": column.shape[1:], "names": labels.get(key)}
            for key, column in self.schema.items()
        } | {names.IMAGES + c.name: _camera(c, self.fps, self.options.video) for c in spec.cameras}


def _camera(camera: Camera, fps: float, encoding: Encoding) -> dict[str, Any]:
    if camera.depth:
        return depth_maps.feature_of(camera)
    pixels = encoding.pixel_format(camera.height, camera.width)
    info = {
        "video.height": camera.height,
        "video.width": camera.width,
        "video.codec": "av1" if encoding.codec == "av1" else "h264",
        "video.pix_fmt": "gbrp" if pixels == "rgb24" else pixels,
        "video.is_depth_map": False,
        "video.fps": _whole(fps),
        "video.channels": 3,
        "has_audio": False,
    }
    return {"dtype": "video", "shape": camera.shape, "names": names.AXES, "info": info}


def _arrow(column: NDArray[Any]) -> pa.Array:
    """To LeRobot, a column of one number a row is not a column of lists."""
    flat, width = pa.array(column.ravel()), column.shape[1]
    return flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)


def _tasks(tasks: dict[str, int]) -> pa.Table:
    """LeRobot reads this with pandas, and takes the frame's index for the task text."""
    text = "__index_level_0__"
    columns = [
        {"name": name, "field_name": name or text, "pandas_type": kind, "numpy_type": numpy}
        | {"metadata": None}
        for name, kind, numpy in (("task_index", "int64", "int64"), (None, "unicode", "object"))
    ]
    pandas = json.dumps({"index_columns": [text], "column_indexes": [], "columns": columns})
    return pa.table({"task_index": [*tasks.values()], text: [*tasks]}, metadata={"pandas": pandas})


def _whole(number: float) -> float:
    return int(number) if number.is_integer() else number
