"""What every reader is: numbered episodes, read one at a time, and an account of what it found."""

import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from vla.config import TARGET
from vla.data.episode import Episode
from vla.data.reading import Reading
from vla.errors import HoneError, suggest
from vla.spec import ActionSpec, Camera, Spec, StateField
from vla.words import counted

UNKNOWN = "unknown"
"""The unit, frame or space of numbers whose file does not say."""
MAX_EPISODES, MAX_STEPS, MAX_WIDTH, MAX_SIDE = 1_000_000, 100_000, 4096, 8192
MAX_FRAME_BYTES = 4 * 2**30
"""Of one episode, decoded and resized."""
_DAMAGE: tuple[type[Exception], ...]
_DAMAGE = (HoneError, OSError, ValueError, LookupError, OverflowError, cv2.error)


class MissingFramesError(HoneError):
    """An episode's numbers are there, and its pictures are not."""


@dataclass(frozen=True)
class Layout:
    """As much of a Spec as other people's files tell."""

    cameras: tuple[Camera, ...]
    """By Hone's names for them, and at the size that they are stored in."""
    state: tuple[StateField, ...]
    action_names: tuple[str, ...]
    fps: float


@dataclass
class Declared:
    """What a dataset's metadata says of it. None of this is trusted."""

    episodes: int | None = None
    frames: int | None = None
    statistics: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """Under "action" and "state": any of "min", "max", "mean", "std", "q01" and "q99"."""


class Dataset(ABC):
    """A reader's `__init__` reads no more than it must to set `labels` and `layout`."""

    errors: ClassVar[tuple[type[Exception], ...]] = ()
    """What its library raises for a damaged file, besides those of `_DAMAGE`."""
    format: str
    """For people, as in "LeRobot v2.1"."""
    labels: Sequence[str]
    """The dataset's own name for each episode that is present, as in "episode 29" or "demo_3"."""
    layout: Layout | Spec
    """A Spec, if Hone wrote the data and it is read as it was written."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading = path, reading
        self.mapping: dict[str, str] = {}
        """Where "state", "action", "reward", "camera NAME" and so on are read from."""
        self.notes: list[str] = []
        """Sentences on what is odd, missing or assumed."""
        self.declared = Declared()
        self.splits: dict[str, list[int]] = {}
        """The numbers of the episodes of each named part, such as "train" and "valid"."""
        self.skipped: dict[int, str] = {}
        """With `skip_bad`: why each episode that has been left out so far was."""

    @abstractmethod
    def _read(self, number: int, cameras: Sequence[Camera]) -> Episode:
        """With the frames of `cameras` alone, each passed through `fitted` as it is decoded.

        Time stamps, in seconds, go into the extra "timestamp". It calls `require_size` before it
        allocates, and raises HoneError with the file and the cause, or MissingFramesError.
        """

    def close(self) -> None:  # noqa: B027
        """Release its files."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def exact(self) -> bool:
        """Whether `spec` tells the units and the meaning of the numbers."""
        return isinstance(self.layout, Spec) and self.layout.action.space != UNKNOWN

    @cached_property
    def spec(self) -> Spec:
        """Where the file has none, the actions' limits are the least and the most that it holds."""
        if isinstance(self.layout, Spec):
            return self._provisional
        low, high = (np.full(self._provisional.action_size, x) for x in (np.inf, -np.inf))
        for _, episode in self.episodes(frames=False):
            low = np.minimum(low, episode.actions.min(0))
            high = np.maximum(high, episode.actions.max(0))
        if not np.isfinite(low).all():
            raise HoneError(f"{self.path} has no episode that can be read.\n{self.skips()}")
        room = np.where(high - low < 1e-6 * np.maximum(abs(low), 1), np.maximum(abs(low), 1), 0)
        limits = {"low": tuple((low - room).tolist()), "high": tuple((high + room).tolist())}
        return replace(self._provisional, action=replace(self._provisional.action, **limits))  # type: ignore[arg-type]

    def read(self, number: int, *, frames: bool = True) -> Episode:
        """The episode, checked. An error names the file and the episode."""
        spec, damage = self._provisional, _DAMAGE + self.errors
        try:
            episode = self._read(number, spec.cameras if frames else ())
            if not len(episode):
                raise HoneError("it has no steps")
            if not episode.frames:
                episode = replace(episode, frame_steps=np.empty(0, np.int64))
            episode.check(spec)
        except damage as error:
            missing = isinstance(error, MissingFramesError)
            raise (MissingFramesError if missing else HoneError)(
                f"{self.path}, {self.labels[number]}: {str(error).rstrip('.')}."
            ) from error
        return replace(episode, instruction=episode.instruction or self.reading.instruction or "")

    def episodes(
        self, numbers: Sequence[int] | None = None, *, frames: bool = True
    ) -> Iterator[tuple[int, Episode]]:
        """Each of `numbers`, or of all, with its number. A bad one stops it, or is skipped."""
        for number in range(len(self)) if numbers is None else numbers:
            if number in self.skipped:
                continue
            try:
                episode = self.read(number, frames=frames)
            except HoneError as error:
                if not self.reading.skip_bad:
                    without = ", or read.frames=false for no pictures"
                    raise type(error)(
                        f"{error} Mend it, or add read.skip_bad=true to leave out such episodes"
                        f"{without * isinstance(error, MissingFramesError)}."
                    ) from error
                self.skipped[number] = str(error)
            else:
                yield number, episode

    def describe(self) -> str:
        """What was taken for what, and the notes."""
        lines = [f"{self.path}: {self.format}, {counted(len(self), 'episode')}"]
        lines += [f"  {part} <- {column}" for part, column in self.mapping.items()]
        return "\n".join([*lines, *(f"  {note}" for note in self.notes)])

    def skips(self) -> str:
        """The list of what has been left out, which is empty if nothing was."""
        return "\n".join(f"Left out {why}" for _, why in sorted(self.skipped.items()))

    @cached_property
    def _provisional(self) -> Spec:
        layout, side = self.layout, self.reading.image_size
        cameras = tuple(
            Camera(camera.name, side or camera.height, side or camera.width)
            for camera in (layout.cameras if self.reading.frames else ())
        )
        if isinstance(layout, Spec):
            return replace(layout, cameras=cameras)
        size = len(layout.action_names)
        limits = (-1.0,) * size, (1.0,) * size
        action = ActionSpec(
            layout.action_names, (UNKNOWN,) * size, *limits, "unknown", False, UNKNOWN, "none"
        )
        return Spec(cameras, layout.state, action, layout.fps)


def fitted(frame: NDArray[np.uint8], camera: Camera, reading: Reading) -> NDArray[np.uint8]:
    """`frame` [H, W, 3] at the size of `camera`, if resizing was asked for."""
    if not reading.image_size or frame.shape[:2] == (camera.height, camera.width):
        return frame
    resized = cv2.resize(frame, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    return resized.astype(np.uint8, copy=False)


def chosen_cameras(found: dict[str, str], reading: Reading) -> dict[str, str]:
    """Hone's name -> column. `found` is that for all that the file has, as they are guessed."""
    columns = {name: found.get(column, column) for name, column in reading.cameras.items()}
    for name, column in columns.items():
        if column not in found.values():
            raise HoneError(
                f"read.cameras.{name}: there is no camera {column!r}. "
                f"{suggest(column, found.values())}"
            )
    return columns or found


def require_size(steps: int, width: int = 0, cameras: Sequence[Camera] = ()) -> None:
    """Refuse an episode of `steps` rows of `width` numbers, with frames, if it is too large."""
    if steps > MAX_STEPS or width > MAX_WIDTH:
        raise HoneError(
            f"it has {steps:,} steps of {width:,} numbers, and the limits are {MAX_STEPS:,} and "
            f"{MAX_WIDTH:,}. Cut it shorter, or choose fewer columns with read.state="
        )
    if (size := steps * sum(3 * c.height * c.width for c in cameras)) > MAX_FRAME_BYTES:
        raise HoneError(
            f"its frames would take {size / 2**30:.1f} GiB, and the limit is "
            f"{MAX_FRAME_BYTES >> 30}. Set read.image_size=, or choose some with read.cameras"
        )


def require_sound(dataset: Dataset) -> None:
    """Refuse what has just been opened, if its layout is beyond the limits or makes no sense."""
    layout = dataset.layout
    fps = layout.control_hz if isinstance(layout, Spec) else layout.fps
    if not 0 < len(dataset) <= MAX_EPISODES:
        count = f"{len(dataset):,} episodes, and from 1 to {MAX_EPISODES:,} can be read"
        raise HoneError(f"{dataset.path} has {count}. {' '.join(dataset.notes)}".strip())
    if not (math.isfinite(fps) and 0 < fps <= 10_000):
        raise HoneError(f"{dataset.path} claims {fps} frames a second. Give the rate as read.fps=.")
    for camera in layout.cameras:
        if not (0 < camera.height <= MAX_SIDE and 0 < camera.width <= MAX_SIDE):
            raise HoneError(
                f"{dataset.path} has the camera {camera}, and a side may be from 1 to {MAX_SIDE}. "
                "Choose others with read.cameras."
            )


def untrusted_json(text: str | bytes) -> Any:
    """A dataset's JSON, less any key by which `build` would import a class. Raises ValueError."""
    try:
        return json.loads(text, object_hook=lambda own: {k: own[k] for k in own if k != TARGET})
    except RecursionError as error:
        raise ValueError(str(error)) from error


def inside(root: Path, relative: str) -> Path:
    """The file that a dataset's metadata names, unless that, or a link, leads out of `root`."""
    if "\0" not in relative:
        home, target = (Path(os.path.realpath(path)) for path in (root, root / relative))
        # The Hugging Face cache is made of links from snapshots/REVISION/ into blobs/.
        blobs = [folder.with_name("blobs") for folder in home.parents if folder.name == "snapshots"]
        plain = not os.path.isabs(relative) and ".." not in Path(relative).parts
        if plain and (target.is_relative_to(home) or target.parent in blobs):
            return root / relative
    raise HoneError(
        f"{relative!r} leads outside the dataset's folder, {root}, and Hone reads no such path. "
        "Move the file in, and correct the metadata or the link."
    )
