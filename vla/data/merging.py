"""Several datasets as one: the Spec that they share, and each one's alignment to it."""

import os
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from vla.data import joint_units, scales
from vla.data.alignment import Alignment, align
from vla.data.dataset import UNKNOWN, Dataset, Frames
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.spec import Camera, Spec


def merge(datasets: Sequence[Dataset]) -> tuple[Spec, list[Alignment]]:
    """They must agree, but where the actions' meaning is unknown, their limits are joined."""
    first, *others = datasets
    units = _shared_joint_units(datasets) if others else None
    spec, *specs = (
        joint_units.with_units(one.spec, units) if units and not one.has_full_spec else one.spec
        for one in datasets
    )
    alignments = [Alignment(spec)]
    for dataset, found in zip(others, specs, strict=True):
        alignments.append(alignment := align(found, spec, dataset.path, strict=True))
        aligned = alignment.spec
        both_unknown = spec.action.space == aligned.action.space == UNKNOWN
        if both_unknown and spec.action_size == aligned.action_size:
            low = tuple(map(min, spec.action.low, aligned.action.low))
            high = tuple(map(max, spec.action.high, aligned.action.high))
            spec, aligned = (
                replace(one, action=replace(one.action, low=low, high=high))
                for one in (spec, aligned)
            )
        if lines := _differences(spec, aligned):
            raise HoneError(
                f"{dataset.path} cannot be merged with {first.path}.\n"
                + "".join(f"  {line}\n" for line in lines)
                + "Choose what they share with read. keys, such as read.cameras and "
                "read.image_size, or keep them apart."
            )
        if not alignment.state and not any(field.names for field in spec.state):
            spec = _with_state_names(spec, dataset.spec)
        dataset.notes += [note for note in alignment.notes if note not in dataset.notes]
    if others and not (first.has_full_spec or first.reading.same_units):
        _require_same_units(datasets, alignments, spec)
    return spec, alignments


def require_distinct(datasets: Sequence[Dataset]) -> None:
    paths = [os.path.realpath(dataset.path) for dataset in datasets]
    for path in paths:
        if (count := paths.count(path)) > 1:
            raise HoneError(f"{path} is given as src= {count} times. Give it once.")


class MergedDataset(Dataset):
    """The episodes of `parts`, in their order. Its `path` is the first one's."""

    def __init__(self, parts: Sequence[Dataset]) -> None:
        require_distinct(parts)
        super().__init__(parts[0].path, parts[0].reading)
        self.parts, self.has_rate = parts, all(part.has_rate for part in parts)
        spec, self._alignments = merge(parts)
        self.spec = self._base_spec = spec
        self.layout = replace(spec, cameras=parts[0].layout.cameras)
        self.format = " and ".join(dict.fromkeys(part.format for part in parts))
        self.labels = [f"{part.path.name}, {label}" for part in parts for label in part.labels]
        self._firsts = [0, *accumulate(map(len, parts[:-1]))]
        for part, first in zip(parts, self._firsts, strict=True):
            self.mapping |= {f"{part.path}: {key}": column for key, column in part.mapping.items()}
            self.notes += [f"{part.path}: {note}" for note in part.notes]
            self.skipped |= {first + number: why for number, why in part.skipped.items()}
            for name, numbers in part.splits.items():
                self.splits.setdefault(name, []).extend(first + number for number in numbers)

    def require_rate(self) -> None:
        for part in self.parts:
            part.require_rate()

    def close(self) -> None:
        for part in self.parts:
            part.close()

    def describe(self) -> str:
        return "\n".join(part.describe() for part in self.parts)

    def read(self, number: int, *, frames: bool = True) -> Episode:
        part, index, alignment = self._locate(number)
        return alignment(part.read(index, frames=frames))

    def stream(self, number: int, *, frames: bool = True) -> tuple[Episode, Frames]:
        return self._read(number, self.spec.cameras if frames else ())

    def _read(self, number: int, cameras: Sequence[Camera]) -> tuple[Episode, Frames]:
        part, index, alignment = self._locate(number)
        episode, frames = part.stream(index, frames=bool(cameras))
        return alignment(episode), frames

    def _locate(self, number: int) -> tuple[Dataset, int, Alignment]:
        at = bisect_right(self._firsts, number) - 1
        return self.parts[at], number - self._firsts[at], self._alignments[at]


def _shared_joint_units(datasets: Sequence[Dataset]) -> joint_units.JointUnits | None:
    """Raises if they may mix LeRobot's two joint units, which magnitudes cannot distinguish."""
    each = [joint_units.units_of(dataset.spec.action) for dataset in datasets]
    known = {units: one.path for units, one in zip(each, datasets, strict=True) if units}
    if len(known) > 1:
        raise HoneError(
            f"{known['degrees']} has its joints in degrees, and {known['range']} in "
            f"{joint_units.PROSE['range']}, so they cannot be merged. Keep them apart."
        )
    for units, dataset in zip(each, datasets, strict=True):
        action = dataset.spec.action
        sizes = (
            max(-action.low[at], action.high[at]) for at in joint_units.so_joints(action.names)
        )
        ambiguous = known or max(sizes, default=0) > scales.MAX_RADIANS
        if ambiguous and not (units or dataset.has_full_spec or dataset.reading.same_units):
            raise joint_units.unknown_units_error(dataset.path, "read.lerobot_units")
    return next(iter(known), None)


def _differences(spec: Spec, other: Spec) -> list[str]:
    lines = spec.mismatches(other)
    if spec.action_size != other.action_size:  # Then so do its units and limits.
        lines = [line for line in lines if not re.match(r"action\.(units|low|high)", line)]
    if extra := set(other.cameras) - set(spec.cameras) if not lines else ():
        lines = [f"cameras: has also {', '.join(sorted(map(str, extra)))}"]
    return lines


def _with_state_names(spec: Spec, other: Spec) -> Spec:
    """So that the datasets that follow are compared with names, though the first has none."""
    same = tuple(replace(field, names=()) for field in other.state) == spec.state
    return replace(spec, state=other.state) if same else spec


def _require_same_units(
    datasets: Sequence[Dataset], alignments: Sequence[Alignment], spec: Spec
) -> None:
    first, *others = map(scales.typical_sizes, datasets, alignments)
    for dataset, sizes in zip(datasets[1:], others, strict=True):
        for part, names in (("action", spec.action.names), ("state", spec.state_names)):
            if first and sizes and (odd := scales.unit_mismatch(names, first[part], sizes[part])):
                raise HoneError(
                    f"{dataset.path} cannot be merged with {datasets[0].path}, since their units "
                    f"seem to differ: in the {part}, {odd}. {scales.FIX}"
                )
