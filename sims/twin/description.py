"""`twin.yaml`: all that a twin is, but for its meshes and textures."""

import re
from collections.abc import Collection
from dataclasses import MISSING, dataclass, field, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import yaml

from sims.robots.arm import PATCH, Arm, Patch, Point
from sims.tasks.relations import Related, Relation
from sims.tasks.staged import Stage, StagedTask
from sims.tasks.task import Prop, Task
from sims.twin.camera_env import SensorRandomization
from sims.twin.lens import Lens
from sims.twin.optics import Crop, Floats, Optics, matrix
from sims.twin.scene_edits import TwinDynamics
from sims.variation import Randomization
from vla.config import Bound, NonNegative, Positive, build, default, field_types
from vla.errors import HoneError, suggest
from vla.files import check_format, read_yaml

FORMAT, VERSION, FILE = "hone-twin", 1, "twin.yaml"
BACKUP = "twin.before.yaml"
"""That file as it was before it was first written anew, with the user's comments."""
BACKUPS = "twin.before.*.yaml"
"""As it was each later time, numbered from 2."""
Length = Annotated[float, Bound(lambda x: 0 < x <= 1, "in metres, above 0 and at most 1")]
Kilograms = Annotated[float, Bound(lambda x: 0 < x <= 20, "in kilograms, at most 20")]
_TAKEN = ("world", "table")
_GOAL = re.compile(r"(\S+) (?:(on|in|near) (\S+)|lifted)")
_HEADING = """\
# A twin, in metres, kilograms and seconds, in the frame of the robot's base.
# Rename the objects, say which are fixed, and state the tasks, as in
#   tasks:
#   - {goal: cup on saucer, instruction: put the cup down}   # or A in B, A near B, A lifted
"""


@dataclass
class Goal:
    goal: str
    """A on B, A in B, A near B, or A lifted."""
    instruction: str | None = None
    """The instruction in the robot's episodes. By default, as in "put the A on the B"."""
    wordings: tuple[str, ...] = ()
    """Paraphrases of the instruction, for training."""
    distance: Length | None = None
    """Metres. For near, the widest gap (0.04). For lifted, the least height (0.1)."""
    region: Patch | None = None
    """Where this task's objects may start, in place of the twin's region."""
    max_steps: Annotated[int, Positive] = 60

    def parts(self, names: Collection[str]) -> tuple[str, Relation, str | None]:
        if not (found := _GOAL.fullmatch(" ".join(self.goal.split()))):
            raise HoneError(
                f"The goal {self.goal!r} must be A on B, A in B, A near B or A lifted, where A "
                "and B are objects' names."
            )
        moved, relation, other = found.groups()
        for name in filter(None, (moved, other)):
            if name not in names:
                raise HoneError(
                    f"{self.goal!r}: there is no object {name!r}. {suggest(name, names)}"
                )
        if moved == other:
            raise HoneError(f"{self.goal!r} needs two different objects.")
        return moved, relation or "lifted", other  # type: ignore[return-value]


@dataclass
class TwinStages:
    """A staged task. Its objects, region and table are the twin's, as they are when it is run."""

    stages: tuple[Stage, ...]
    """What is to be done, in order."""
    words: tuple[str, ...] = ()
    """The instruction, and then any paraphrases. By default, made from the stages."""
    avoid: tuple[str, ...] = ()
    """Objects that the hand must not touch, and nothing may move."""
    containers: tuple[str, ...] = ()
    """The objects that are hollow."""
    max_steps: Annotated[int, NonNegative] = 0
    """The time limit. With 0, the sum of each stage's."""

    def task(self, twin: "Twin") -> StagedTask:
        table, props = twin.table.height, twin.props
        return StagedTask(
            scene_props=props, region=twin.region, table=table, axes=twin.axes, **vars(self)
        )


@dataclass
class TwinObject:
    size: tuple[Length, Length, Length]
    """Its extents, in metres. The meshes are stretched to them, so a ruler can correct it."""
    position: tuple[float, float]
    """Where it stood in the images."""
    yaw: float
    mass: Kilograms
    mesh: str
    texture: str
    hulls: tuple[str, ...]
    outline: Literal["round", "square"] = "square"
    """Its shape from above, which decides what counts as over it."""
    fixed: bool = False
    """Whether it stays wherever an episode begins with it, as a plate does."""
    weighed: bool = False
    """Whether its `mass` is known, so that identification leaves it."""

    def __post_init__(self) -> None:
        if not self.hulls:
            raise HoneError("hulls needs at least one mesh to collide by.")

    def prop(self, name: str) -> Prop:
        half = tuple(side / 2 for side in self.size)
        shape: Any = "cylinder" if self.outline == "round" else "box"
        room = max(half[:2]) + (0.01 if self.fixed else 0.023)  # For the fingers too.
        return Prop(name, shape, half, (1, 1, 1), None if self.fixed else self.mass, room)


@dataclass
class TwinCamera:
    mount: Literal["base", "tool"]
    position: Point
    quaternion: tuple[float, float, float, float]
    """Orientation of its optical frame, as (w, x, y, z): x is right, y down, and z ahead."""
    lens: Lens
    crop: Crop | None = None
    """Top, left, height and width, as in the robot's file."""
    gain: Point = (1.0, 1.0, 1.0)
    """Its RGB gain, relative to the phone's."""

    def __post_init__(self) -> None:
        if not (self.lens.width and self.lens.height and any(self.quaternion)):
            raise HoneError("It needs lens.width, lens.height, and a quaternion that is not 0.")
        top, left, tall, wide = self.crop or (0, 0, 1, 1)
        height, width = self.lens.height, self.lens.width
        if not (0 <= top < top + tall <= height and 0 <= left < left + wide <= width):
            raise HoneError(
                f"crop must be [top, left, height, width], within an image of {width}x{height}."
            )

    @property
    def pose(self) -> Floats:
        return matrix(self.position, self.quaternion)

    @property
    def optics(self) -> Optics:
        return Optics(self.lens, self.crop, self.gain)


@dataclass
class Tabletop:
    height: float
    mesh: str
    texture: str
    beyond: Point
    """The colour of all that the texture does not reach."""


def _unidentified() -> Randomization:
    return Randomization(0.8, 0.3, 0.1, 0, 0.005, 0.01, mass=3, friction=1.5, latency=0.1, gain=1.5)


@dataclass
class SceneSettings:
    """What a user says of a scene, before it is built or after."""

    tasks: list[Goal] = field(default_factory=list)
    region: Patch = PATCH
    """Opposite (x, y) corners of where the objects' centres may start."""
    axes: tuple[str, ...] = ("x", "y", "z")
    """The tool's axes that the policy moves."""
    arm: Arm = field(default_factory=Arm)

    def check(self, names: Collection[str], fixed: Collection[str]) -> None:
        for name in names:
            if not re.fullmatch(r"[\w-]+", name) or name in _TAKEN:
                raise HoneError(
                    f"An object cannot be called {name!r}. Use letters, digits and _, as in "
                    f"red_cup, and neither {' nor '.join(_TAKEN)}."
                )
        for region in filter(None, (self.region, *(task.region for task in self.tasks))):
            if not all(-3 < low < high < 3 for low, high in zip(*region, strict=True)):
                raise HoneError("A region is [[least x, least y], [most x, most y]], in metres.")
        for task in self.tasks:
            if (moved := task.parts(names)[0]) in fixed:
                raise HoneError(f"{task.goal!r} cannot be done, since {moved} is fixed.")


@dataclass(kw_only=True)
class Twin(SceneSettings):
    objects: dict[str, TwinObject]
    cameras: dict[str, TwinCamera] = field(default_factory=dict)
    table: Tabletop
    dynamics: TwinDynamics = field(default_factory=TwinDynamics)
    randomization: Randomization = field(default_factory=_unidentified)
    """Randomisation around `dynamics`. Its latency range replaces the delay."""
    flaws: SensorRandomization = field(
        default_factory=lambda: SensorRandomization(exposure=0.2, blur=0.8, noise=6)
    )

    def __post_init__(self) -> None:
        self.check(self.objects, [name for name, own in self.objects.items() if own.fixed])

    @property
    def props(self) -> tuple[Prop, ...]:
        return tuple(obj.prop(name) for name, obj in self.objects.items())

    def stated(self) -> list[Task]:
        tasks: list[Task] = []
        for task in self.tasks:
            moved, relation, other = task.parts(self.objects)
            own = Related(props=self.props, moved=moved, relation=relation, other=other)
            own.words = (" ".join((task.instruction or own.instruction).split()), *task.wordings)
            own.distance, own.region = task.distance, task.region or self.region
            own.table, own.axes, own.max_steps = self.table.height, self.axes, task.max_steps
            tasks.append(own)
        return tasks

    def text(self) -> str:
        data = {"format": FORMAT, "version": VERSION, **_plain(self, every=True)}
        data["arm"] = _plain(self.arm)
        for obj in data["objects"].values():
            if not obj["weighed"]:
                del obj["weighed"]
        options: dict[str, Any] = {"sort_keys": False, "default_flow_style": None, "width": 100}
        return _HEADING + yaml.safe_dump(data, allow_unicode=True, **options)


def read_twin(folder: Path) -> Twin:
    if not (file := folder / FILE).is_file():
        raise HoneError(f"{folder} has no {FILE}. Give a folder that hone build-twin wrote.")
    data = dict(check_format(read_yaml(file), FORMAT, VERSION, file))
    del data["format"], data["version"]
    try:
        return build(Twin, {key: value for key, value in data.items() if value is not None})
    except HoneError as error:
        raise HoneError(f"{file}: {error}") from error


def _plain(value: Any, *, every: bool = False) -> Any:
    """Plain data, rounded. Of a task and of the arm, only what is not the default."""
    if is_dataclass(value):
        cls, sparse = type(value), isinstance(value, Goal | Arm) and not every
        usual = {key: default(cls, key) if sparse else MISSING for key in field_types(cls)}
        return {k: _plain(own) for k in usual if (own := getattr(value, k)) != usual[k]}
    if isinstance(value, dict):
        return {key: _plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(own) for own in value]
    return round(float(value), 6) if isinstance(value, float | np.floating) else value
