"""The layouts that a twin has found hard, as a file of starts for a run on the robot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sims.env import TaskInfo
from vla.config import build, dump
from vla.errors import HoneError, suggest
from vla.files import check_format, read_json, user_path, write_json

FORMAT, VERSION, FILE = "hone-starts", 1, "starts.json"
Layout = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class ObjectPose:
    pose: tuple[float, float, float, float, float, float, float]
    outlines: dict[str, list[tuple[float, float]]]
    """For each fixed camera: its outline in the frame, as shares of the width and the height."""


@dataclass(frozen=True)
class HardLayout:
    instruction: str
    success: float
    """The success rate in the twin."""
    places: dict[str, ObjectPose]


def write_targets(folder: Path, targets: list[HardLayout]) -> None:
    starts = [dump(own, HardLayout) for own in targets]
    write_json(folder / FILE, {"format": FORMAT, "version": VERSION, "starts": starts})


class HardLayouts:
    def __init__(self, path: str, tasks: Sequence[TaskInfo]) -> None:
        """Each layout is for the task that has its instruction."""
        file = user_path(path)
        file = file / FILE if file.is_dir() else file
        data = check_format(read_json(file), FORMAT, VERSION, file).get("starts")
        targets = build(list[HardLayout], data, f"{file}: starts")
        self.layouts: dict[str, list[Layout]] = {task.name: [] for task in tasks}
        """By task."""
        self._places: dict[Layout, dict[str, ObjectPose]] = {}
        for target in targets:
            for task in (task for task in tasks if task.instruction == target.instruction):
                names = [prop.name for prop in getattr(task, "props", ())] or list(target.places)
                if missing := [name for name in names if name not in target.places]:
                    raise HoneError(
                        f"{file} does not place {missing[0]}. Give the twin's objects the names "
                        f"that this task has for them: {names}."
                    )
                layout = tuple(target.places[name].pose for name in names)
                self.layouts[task.name].append(layout)
                self._places[layout] = target.places
        if targets and not self._places:
            words = targets[0].instruction
            offer = suggest(words, [task.instruction for task in tasks])
            raise HoneError(
                f"{file} is for {words!r}, which is no task's instruction here. {offer}"
            )

    def guide(self, layout: Layout | None) -> list[dict[str, Any]]:
        """For the console: where to put each object, if `layout` is one of these."""
        return [
            {"name": name, "x": own.pose[0], "y": own.pose[1], "outlines": own.outlines}
            for name, own in self._places.get(layout or (), {}).items()
        ]
