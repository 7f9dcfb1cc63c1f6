"""The base class of dataset readers: numbered episodes, read one at a time and validated."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from vla.data import grippers, joint_units
from vla.data.episode import Episode
from vla.data.limits import (
    MAX_EPISODES,
    MAX_SIDE,
    require_size,
)
from vla.data.motion import MotionProfile
from vla.data.reading import Reading
from vla.data.trimming import dropped_steps, without_steps
from vla.errors import HoneError, suggest
from vla.frames import resize_frame
from vla.spec import ActionSpec, Camera, Spec, StateField
from vla.words import counted

UNKNOWN = "unknown"
"""The unit, frame or space of numbers whose file does not say."""
Frames = Iterator[dict[str, NDArray[Any]]]
"""For each of an episode's `frame_steps` in turn, a frame by camera, as `Episode.frames` has it."""
_PROFILED_EPISODES = 30
_READ_ERRORS: tuple[type[Exception], ...]
_READ_ERRORS = (HoneError, OSError, ValueError, LookupError, OverflowError)


class MissingFramesError(HoneError):
    """An episode's numbers are there, and its images are not."""


@dataclass(frozen=True)
class PartialSpec:
    """The part of a Spec that other tools' files give."""

    cameras: tuple[Camera, ...]
    """By Hone's names for them, and at the size that they are stored in."""
    state: tuple[StateField, ...]
    action_names: tuple[str, ...]
    fps: float


@dataclass
class DeclaredStats:
    """The totals and statistics in a dataset's metadata. They are checked, never trusted."""

    episodes: int | None = None
    frames: int | None = None
    statistics: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """Under "action" and "state": any of "min", "max", "mean", "std", "q01" and "q99"."""


class Dataset(ABC):
    """A reader's `__init__` reads no more than it must to set `labels` and `layout`."""

    errors: ClassVar[tuple[type[Exception], ...]] = ()
    """What its library raises for a damaged file, besides those of `_READ_ERRORS`."""
    too_long: ClassVar[str] = ""
    """Appended to the error for an episode with too many frames, if a key can split it."""
    format: str
    """For people, as in "LeRobot v2.1"."""
    labels: Sequence[str]
    """The dataset's own name for each episode that is present, as in "episode 29" or "demo_3"."""
    layout: PartialSpec | Spec
    """A Spec, if Hone wrote the data and it is read as it was written."""
    has_rate = True
    """False if the files give no control rate. `spec.control_hz` is then only for display."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading = path, reading
        self.mapping: dict[str, str] = {}
        """Where "state", "action", "reward", "camera NAME" and so on are read from."""
        self.notes: list[str] = []
        """Warnings on what is unusual, missing or assumed."""
        self.declared = DeclaredStats()
        self.splits: dict[str, list[int]] = {}
        """The numbers of the episodes of each named part, such as "train" and "valid"."""
        self.skipped: dict[int, str] = {}
        """With `skip_bad`: why each episode that has been left out so far was."""

    @abstractmethod
    def _read(self, number: int, cameras: Sequence[Camera]) -> tuple[Episode, Frames]:
        """The episode without its `frames`, and those of `cameras`, decoded as they are asked for.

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
    def has_full_spec(self) -> bool:
        """Whether `spec` gives the units and the meaning of the numbers."""
        return isinstance(self.layout, Spec) and self.layout.action.space != UNKNOWN

    @cached_property
    def spec(self) -> Spec:
        """Where the file has none, the actions' limits are the data's minimum and maximum."""
        spec = self._with_limits()
        if self.has_full_spec:
            return spec
        units = joint_units.infer(
            self._base_spec, self._sample, self.reading.lerobot_units, self.path, self.notes
        )
        if not self.reading.degrees:
            return joint_units.with_units(spec, units) if units else spec
        if units == "range":
            raise HoneError(
                f"The joints of {self.path} are in {joint_units.PROSE[units]}, and not in degrees. "
                "Leave out read.degrees."
            )
        unknown = (UNKNOWN,) * spec.action_size
        return replace(spec, action=replace(spec.action, units=unknown)) if units else spec

    def _sample(self, count: int) -> Iterator[tuple[str, Episode]]:
        """Up to `count` evenly spaced (label, episode) pairs, in raw units, without frames."""
        for number in np.unique(np.linspace(0, len(self) - 1, count, dtype=int)).tolist():
            with suppress(HoneError), self._prefix_errors(number):  # `read` reports a bad episode.
                yield self.labels[number], self._read(number, ())[0]

    @cached_property
    def motion(self) -> MotionProfile | None:
        """How its numbers usually move. None if no episode of a sample can be read."""
        sample = self._profiled()
        return MotionProfile(self._base_spec, sample) if sample else None

    def note_trimming(self) -> None:
        """Say how much `read.trim_idle` leaves out."""
        if (trim := self.reading.trim_idle) and (motion := self.motion):
            dropped = [dropped_steps(motion.idle(one), trim) for one in self._profiled()]
            self.notes.append(
                f"read.trim_idle={trim} leaves out {np.concatenate(dropped).mean():.0%} of the "
                f"steps, in a sample of {counted(len(dropped), 'episode')}."
            )

    def _profiled(self) -> list[Episode]:
        sample = []
        for _, episode in self._sample(_PROFILED_EPISODES):
            with suppress(HoneError):  # `read` reports a bad episode.
                sample.append(self._checked(episode, frames=False))
        return sample

    def _checked(self, episode: Episode, *, frames: bool) -> Episode:
        """What `_read` gave, in the units of `spec`."""
        if not len(episode):
            raise HoneError("it has no steps")
        if not frames:
            episode = replace(episode, frame_steps=np.empty(0, np.int64))
        episode.check(replace(self._base_spec, cameras=()))
        if not self.reading.degrees:
            return episode
        state, action = self._factors
        return replace(episode, states=episode.states * state, actions=episode.actions * action)

    def _with_limits(self) -> Spec:
        if isinstance(self.layout, Spec) and not self.reading.degrees:
            return self._base_spec
        low, high = (np.full(self._base_spec.action_size, x) for x in (np.inf, -np.inf))
        for _, episode in self.episodes(frames=False):
            low = np.minimum(low, episode.actions.min(0))
            high = np.maximum(high, episode.actions.max(0))
        if not np.isfinite(low).all():
            raise HoneError(f"{self.path} has no episode that can be read.\n{self.skip_log()}")
        margin = np.where(high - low < 1e-6 * np.maximum(abs(low), 1), np.maximum(abs(low), 1), 0)
        limits = {"low": tuple((low - margin).tolist()), "high": tuple((high + margin).tolist())}
        return replace(self._base_spec, action=replace(self._base_spec.action, **limits))  # type: ignore[arg-type]

    def read(self, number: int, *, frames: bool = True) -> Episode:
        """The episode, checked. An error names the file and the episode."""
        episode, images = self.stream(number, frames=frames)
        if not (count := len(episode.frame_steps)):
            return episode
        with self._prefix_errors(number):
            require_size(count, cameras=self._base_spec.cameras, hint=self.too_long)
        return replace(episode, frames=stack_frames(images, count, self._base_spec.cameras))

    def stream(self, number: int, *, frames: bool = True) -> tuple[Episode, Frames]:
        """The episode without its `frames`, and an iterator over those, to save memory.

        Consume them before reading another episode.
        """
        cameras = self._base_spec.cameras if frames else ()
        motion = self.motion if self.reading.trim_idle else None  # It reads other episodes.
        with self._prefix_errors(number):
            episode, images = self._read(number, cameras)
            episode = self._checked(episode, frames=bool(cameras))
        default = self.reading.instruction or ""
        instruction = episode.instruction or default
        changes = tuple((step, text or default) for step, text in episode.instruction_changes)
        episode = replace(episode, instruction=instruction, instruction_changes=changes)
        episode = episode.by_subtask() if self.reading.subtasks else episode
        images = self._resized(number, images, len(episode.frame_steps))
        if motion and (trim := self.reading.trim_idle):
            return without_steps(episode, images, dropped_steps(motion.idle(episode), trim))
        return episode, images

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
                    without = ", or read.frames=false for no images"
                    raise type(error)(
                        f"{error} Repair it, or add read.skip_bad=true to leave out such episodes"
                        f"{without * isinstance(error, MissingFramesError)}."
                    ) from error
                self.skipped[number] = str(error)
            else:
                yield number, episode

    def require_valid_layout(self) -> None:
        """Raise if its layout is invalid or beyond the limits."""
        layout = self.layout
        fps = layout.control_hz if isinstance(layout, Spec) else layout.fps
        if not 0 < len(self) <= MAX_EPISODES:
            count = f"{len(self):,} episodes, and from 1 to {MAX_EPISODES:,} can be read"
            raise HoneError(f"{self.path} has {count}. {' '.join(self.notes)}".strip())
        if not (math.isfinite(fps) and 0 < fps <= 10_000):
            raise HoneError(
                f"{self.path} claims {fps} frames a second. Give the rate as read.fps=."
            )
        for camera in layout.cameras:
            if not (0 < camera.height <= MAX_SIDE and 0 < camera.width <= MAX_SIDE):
                raise HoneError(
                    f"{self.path} has the camera {camera}, and a side may be from 1 to {MAX_SIDE}. "
                    "Choose others with read.cameras."
                )
        self._factors  # noqa: B018  # It raises if the `read.` keys that name dimensions are wrong.

    def require_rate(self) -> None:
        """Call it before the control rate is stored in a checkpoint or a new dataset."""
        if not self.has_rate:
            raise HoneError(
                f"{self.path} does not tell its control rate, and its actions mean something else "
                "at any other. Give the rate in Hz as read.fps=, such as read.fps=20."
            )

    def describe(self) -> str:
        """The column mapping, and the notes."""
        lines = [f"{self.path}: {self.format}, {counted(len(self), 'episode')}"]
        lines += [f"  {part} <- {column}" for part, column in self.mapping.items()]
        return "\n".join([*lines, *(f"  {note}" for note in self.notes)])

    def skip_log(self) -> str:
        """The list of what has been left out, which is empty if nothing was."""
        return "\n".join(f"Left out {why}" for _, why in sorted(self.skipped.items()))

    @contextmanager
    def _prefix_errors(self, number: int) -> Iterator[None]:
        import cv2

        damage: tuple[type[Exception], ...] = (*_READ_ERRORS, cv2.error, *self.errors)
        try:
            yield
        except damage as error:
            missing = isinstance(error, MissingFramesError)
            raise (MissingFramesError if missing else HoneError)(
                f"{self.path}, {self.labels[number]}: {str(error).rstrip('.')}."
            ) from error

    def _resized(self, number: int, stream: Frames, count: int) -> Frames:
        cameras, done = self._base_spec.cameras, 0
        with self._prefix_errors(number):
            for frames in stream if count else ():
                images = {camera.name: frames[camera.name] for camera in cameras}
                for camera in cameras:
                    if self.reading.image_size:
                        images[camera.name] = resize_frame(images[camera.name], camera)
                    if (shape := images[camera.name].shape) != camera.shape:
                        raise HoneError(
                            f"{camera.name} has a frame of {shape[0]}x{shape[1]}, where others "
                            f"are {camera.height}x{camera.width}. Set read.image_size="
                        )
                if (done := done + 1) > count:
                    break
                yield images
            if done != count:
                raise HoneError(f"it should have {count} frames from each camera, and has not")

    @cached_property
    def _base_spec(self) -> Spec:
        layout, side = self.layout, self.reading.image_size
        cameras = tuple(
            camera.sized(side or camera.height, side or camera.width)
            for camera in (layout.cameras if self.reading.frames else ())
        )
        if isinstance(layout, Spec):
            return _renamed(replace(layout, cameras=cameras), self.reading, self.path)
        size = len(layout.action_names)
        limits = (-1.0,) * size, (1.0,) * size
        action = ActionSpec(
            layout.action_names, (UNKNOWN,) * size, *limits, "unknown", False, UNKNOWN, "none"
        )
        return _renamed(Spec(cameras, layout.state, action, layout.fps), self.reading, self.path)

    @cached_property
    def _factors(self) -> list[NDArray[np.float32]]:
        """For each dimension of the state, and of the action: what `read.degrees` scales it by."""
        parts = self._base_spec.state_names, self._base_spec.action.names
        if self.reading.degrees and self.has_full_spec:
            raise HoneError(
                f"{self.path} tells its units, and needs no read.degrees. Leave it out."
            )
        chosen: set[str] = set()
        for pattern in self.reading.degrees:
            known, regex = [*parts[0], *parts[1]], re.escape(pattern).replace(r"\*", ".*")
            if not (found := [name for name in known if re.fullmatch(regex, name)]):
                hint = suggest(pattern, dict.fromkeys(known))
                raise HoneError(f"read.degrees: {self.path} has no dimension {pattern!r}. {hint}")
            chosen.update(found)
        return [
            np.array([np.pi / 180 if n in chosen else 1 for n in names], "f4") for names in parts
        ]


def _renamed(spec: Spec, reading: Reading, path: Path) -> Spec:
    """With the grippers that either its own names or the new ones show."""
    spec = grippers.marked(spec)
    for part, size in (("state", spec.state_size), ("action", spec.action_size)):
        given = getattr(reading, f"{part}_names")
        if given is not None and not len(given) == len(set(given)) == size:
            raise HoneError(
                f"read.{part}_names has {counted(len(set(given)), 'different name')}, and the "
                f"{part} of {path} has {counted(size, 'dimension')}. Give one for each."
            )
    if reading.state_names:
        rest = iter(reading.state_names)
        state = (replace(f, names=tuple(next(rest) for _ in range(f.size))) for f in spec.state)
        spec = replace(spec, state=tuple(state))
    names = reading.action_names or spec.action.names
    return grippers.marked(replace(spec, action=replace(spec.action, names=names)))


def stack_frames(stream: Frames, count: int, cameras: Sequence[Camera]) -> dict[str, NDArray[Any]]:
    """As `Episode.frames`. There must be `count`, of the sizes of `cameras`."""
    frames = {c.name: np.empty((count, *c.shape), c.dtype) for c in cameras}
    for row, images in zip(range(count), stream, strict=True):
        for name, array in frames.items():
            if images[name].shape != array.shape[1:]:
                raise HoneError(f"{name} has the shape {images[name].shape}, not {array.shape[1:]}")
            array[row] = images[name]
    return frames


def at_steps(cameras: dict[str, Iterator[NDArray[Any]]], steps: NDArray[np.int64]) -> Frames:
    """The frames at `steps`, given each camera's frame at every step."""
    wanted = set(steps.tolist())
    for step, frames in enumerate(zip(*cameras.values(), strict=True)):
        if step in wanted:
            yield dict(zip(cameras, frames, strict=True))


def chosen_cameras(found: dict[str, str], reading: Reading) -> dict[str, str]:
    """Hone's name -> column. `found` is the inferred mapping of all the file's cameras."""
    columns = {name: found.get(column, column) for name, column in reading.cameras.items()}
    for name, column in columns.items():
        if column not in found.values():
            raise HoneError(
                f"read.cameras.{name}: there is no camera {column!r}. "
                f"{suggest(column, found.values())}"
            )
    return columns or found
