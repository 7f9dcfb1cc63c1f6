"""A task that is stated as a relation between any props: on, in, near or lifted."""

from dataclasses import dataclass, replace
from typing import Literal

from torch import Tensor

from sims.draws import Draws
from sims.robots.arm import Patch
from sims.tasks import paraphrases
from sims.tasks.conditions import Condition
from sims.tasks.handling import carrying, released
from sims.tasks.stages import RELATIONS
from sims.tasks.task import Prop, Still, Task, World, scatter

Relation = Literal["on", "in", "near", "lifted"]
_USUAL = {"near": 0.04, "lifted": 0.1}
"""The `distance` of a task that gives none, in metres."""
_GENTLE = 0.55
"""The share of the way that the expert asks for, so that a robot with delay does not overshoot."""


@dataclass(kw_only=True)
class Related(Task):
    """Each prop's `size` is half its extents, about its origin. Its `shape` is its outline's."""

    props: tuple[Prop, ...]
    moved: str
    relation: Relation
    other: str | None = None
    words: tuple[str, ...] = ()
    """The instruction, and then any paraphrases."""
    distance: float | None = None
    """For near, the widest gap between the two. For lifted, the least above the table."""
    region: Patch = Task.region
    table: float = 0.0
    """The table's height, in metres."""
    axes: tuple[str, ...] = ("x", "y", "z")
    max_steps: int = 60

    @property
    def name(self) -> str:
        return "_".join(f"{self.moved} {self.relation} {self.other or ''}".split())

    @property
    def instruction(self) -> str:
        return (self.words or self._phrases)[0]

    def wordings(self) -> list[str]:
        asked = paraphrases.asked(("{own}",), own=self._phrases)
        return list(dict.fromkeys([*self.words, *asked]))

    def layout(self, draws: Draws) -> Tensor:
        """No layout is a success from the start."""
        apart = self._distance * (self.relation == "near")
        props = [replace(p, clearance=p.clearance + apart * (p is self._a)) for p in self.props]
        poses = scatter(draws, props, *self.region)
        poses[..., 2] += self.table
        return poses

    def targets(self, world: World) -> Tensor:
        """With no other object, the first one twice."""
        return world.positions(self._a, self._b)

    def success(self, world: World) -> Tensor:
        holds = self._condition.holds(world)
        return holds if self.relation == "lifted" else holds & released(world, self._a)

    def expert(self, world: World) -> Tensor:
        """It grasps from above, and does not turn the hand."""
        commands = self._condition.expert(world)
        commands[:, :3] *= 1.0 if self.relation == "lifted" else _GENTLE
        return commands

    def still(self, draws: Draws) -> Still:
        level = replace(self, table=0.0)
        anywhere, own = Task.still(level, draws), self._a.size[-1]
        seat = anywhere.poses[:, self.props.index(self._b), :3].clone()
        seat[:, 2] += self._b.size[-1] + own
        found = carrying(anywhere, draws, self.props.index(self._a), seat, self._width, own)
        found.poses[..., 2] += self.table
        found.tool_position[:, 2] += self.table
        return replace(found, gripper_width=found.gripper_width.clamp(max=0.08))

    @property
    def _condition(self) -> Condition:
        return RELATIONS[self.relation](self._a, self._b, self.table, self._distance)

    @property
    def _a(self) -> Prop:
        return next(prop for prop in self.props if prop.name == self.moved)

    @property
    def _b(self) -> Prop:
        return next(prop for prop in self.props if prop.name == (self.other or self.moved))

    @property
    def _width(self) -> float:
        return min(self._a.size[:-1])

    @property
    def _distance(self) -> float:
        return self.distance or _USUAL.get(self.relation, 0.0)

    @property
    def _phrases(self) -> list[str]:
        a, b = (prop.name.replace("_", " ") for prop in (self._a, self._b))
        return [phrase.format(a=a, b=b) for phrase in RELATIONS[self.relation].phrases]
