"""A task's YAML file: the keys of `sim`, which any command that has a `tasks=` takes."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from algos.task_making import colours
from sims.env import EnvConfig
from sims.tabletop import TabletopConfig
from sims.tasks.staged import SCENES, Stage, StagedTask
from sims.tasks.task import Prop
from sims.twin.description import FILE, read_twin
from vla.config import TARGET, build
from vla.errors import HoneError, suggest
from vla.files import read_bytes, read_yaml, user_path, write_bytes, write_text

Data = dict[str, Any]
_HEADING = """\
# A staged task. Its success check, dense reward and demonstrations follow from the stages.
# To train:               hone train-sim experiment=staged tasks=THIS_FILE
# To check an edit:       hone make-task task=THIS_FILE
# To correct it in words: hone make-task "use the blue cube instead" task=THIS_FILE
"""
_SAID = "# Last sentence: {}\n"


@dataclass(frozen=True)
class TaskFile:
    sim: Data
    """All keys but the task's own."""
    entry: Data
    """The task's keys."""

    @classmethod
    def empty(cls, scene: str) -> Self:
        """With no stages yet. `scene` is a built-in one, or a twin's folder."""
        if scene in SCENES:
            return cls({}, {TARGET: "task/staged", "scene": scene})
        folder = user_path(scene).absolute()
        folder = folder.parent if folder.name == FILE else folder
        if not (folder / FILE).is_file():
            raise HoneError(
                f"scene={scene} is no built-in scene, and no folder from build-twin. "
                + suggest(scene, SCENES)
            )
        return cls({TARGET: "sim/twin", "twin": str(folder)}, {})

    @classmethod
    def read(cls, path: Path) -> Self:
        data = read_yaml(path)
        sim: Data = dict(data) if isinstance(data, dict) else {}
        entries = [sim.pop("staged", None)] if "twin" in sim else sim.pop("tasks", None)
        if not (isinstance(entries, list) and len(entries) == 1 and isinstance(entries[0], dict)):
            raise HoneError(f"{path} does not hold one staged task. Give a file of make-task's.")
        found = cls(sim, entries[0])
        try:
            found.config()
        except HoneError as error:
            raise HoneError(f"{path}: {error}") from error
        return found

    @property
    def data(self) -> Data:
        return self.sim | ({"staged": self.entry} if self.is_twin else {"tasks": [self.entry]})

    @property
    def is_twin(self) -> bool:
        return "twin" in self.sim

    def config(self) -> TabletopConfig:
        config = build(EnvConfig, {TARGET: "sim/mujoco"} | self.data)  # type: ignore[type-abstract]
        if not (isinstance(config, TabletopConfig) and isinstance(config.tasks[0], StagedTask)):
            raise HoneError(f"its task needs `{TARGET}: task/staged`.")
        return config

    def task(self) -> StagedTask:
        (task,) = self.config().tasks
        assert isinstance(task, StagedTask)
        return task

    def scene(self) -> tuple[tuple[Prop, ...], dict[str, set[str]]]:
        """All that a sentence may name, whether it is on the table or not, and their colours."""
        if self.is_twin:
            folder = user_path(self.sim["twin"])
            twin = read_twin(folder := folder.parent if folder.name == FILE else folder)
            return twin.props, {
                name: colours.of_scan(folder / own.mesh, folder / own.texture)
                for name, own in twin.objects.items()
            }
        own = build(tuple[Prop, ...], self.entry.get("scene_props", ()))
        props = own or SCENES[self.entry.get("scene", "tabletop")]
        return props, {prop.name: colours.of_prop(prop) for prop in props}

    def stating(self, stages: tuple[Stage, ...], avoid: tuple[str, ...], words: str = "") -> Self:
        """With these in place of its own. Its old words would no longer be true."""
        entry = {k: v for k, v in self.entry.items() if k not in ("words", "stages", "avoid")}
        entry |= {"words": [_as_instruction(words)]} if words else {}
        entry["stages"] = [{k: v for k, v in vars(stage).items() if v} for stage in stages]
        entry |= {"avoid": list(avoid)} if avoid else {}
        # A scan does not say what is hollow. The expert's trial shows whether it is.
        if self.is_twin and (hollow := [s.target for s in stages if s.relation == "in"]):
            entry["containers"] = list(dict.fromkeys([*entry.get("containers", ()), *hollow]))
        return type(self)(self.sim, entry)

    def with_distractors(self, named: set[str]) -> Iterator[Self]:
        """With ever fewer objects on the table beside those `named`, since not all may fit.

        Those that look like a named one stay longest: a policy must learn to tell them apart.
        """
        if self.is_twin or "scene_props" in self.entry:
            yield self
            return
        props = self.scene()[0]
        alike = {(p.shape, p.size) for p in props if p.name in named}
        others = [p for p in props if p.name not in named and (p.shape, p.size) in alike]
        others.sort(key=lambda prop: prop.clearance)
        own = named | set(self.entry.get("objects", ()))
        for names in [own] * ("objects" in self.entry) + [
            named | {prop.name for prop in others[:count]} for count in range(len(others), -1, -1)
        ]:
            objects = [prop.name for prop in props if prop.name in names]
            yield type(self)(self.sim, self.entry | {"objects": objects})

    def write(self, path: Path, sentence: str) -> Path | None:
        """Returns the copy that it has made of what was at `path`, if anything was."""
        backup = None
        if path.exists():
            names = (f".before{f'.{n}' * (n > 1)}{path.suffix}" for n in itertools.count(1))
            backup = next(new for name in names if not (new := path.with_suffix(name)).exists())
            write_bytes(backup, read_bytes(path))
        options: Data = {"sort_keys": False, "default_flow_style": None, "width": 1000}
        text = yaml.safe_dump(self.data, None, allow_unicode=True, **options)
        write_text(path, _HEADING + _SAID.format(sentence) + text)
        return backup


def was_last_said(path: Path, sentence: str) -> bool:
    return _SAID.format(sentence).encode() in read_bytes(path)


def _as_instruction(sentence: str) -> str:
    """In a config file, ${ would begin a reference to another key."""
    return re.sub(r"\$(?=\{)", "$ ", sentence)
