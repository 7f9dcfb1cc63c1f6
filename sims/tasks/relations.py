"""A task that is stated as a relation between any props: on, in, near or lifted."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from sims import rotations
from sims.draws import Draws
from sims.robots.arm import Patch
from sims.tasks import paraphrases
from sims.tasks.handling import carrying, command, grasp, released
from sims.tasks.task import Prop, Still, Task, World, scatter

Relation = Literal["on", "in", "near", "lifted"]
_PHRASES = {
    "on": ("put the {a} on the {b}", "place the {a} onto the {b}", "set the {a} down on the {b}"),
    "in": ("put the {a} in the {b}", "place the {a} into the {b}", "drop the {a} in the {b}"),
    "near": ("put the {a} near the {b}", "move the {a} next to the {b}", "set the {a} by the {b}"),
    "lifted": ("lift the {a}", "pick up the {a}", "raise the {a} off the table"),
}
_USUAL = {"near": 0.04, "lifted": 0.1}
"""The `distance` of a task that gives none, in metres."""
_SLACK = 0.006
"""Metres by which a prop may seem to hover, since its shape is known only by its extents."""
_GENTLE = 0.55
"""The share of the way that the expert asks for, so that a robot with delay does not overshoot."""
_FINGERS = 0.025
"""The most by which the tool goes below the top of what it grasps."""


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
        index = world.index(self._a)
        if self.relation == "lifted":
            return (self._span(world, self._a)[0] > self._distance) & world.touching[:, index]
        return self._holds(world) & released(world, self._a)

    def expert(self, world: World) -> Tensor:
        """It grasps from above, and does not turn the hand."""
        place, other = self.targets(world).unbind(1)
        spot = place.clone()
        spot[:, 2] += max(self._a.size[-1] - _FINGERS, 0)
        grip, carry = grasp(world, self._a, spot, min(self._width, 0.024)), other - place
        held = grip.around & world.touching[:, world.index(self._a)]
        held &= world.gripper_width < min(2 * math.hypot(*_extents(self._a)[:2]) + 0.004, 0.07)
        if self.relation == "lifted":
            carry[:, 2] = 0.04
            return command(torch.where(held[:, None], carry, grip.reach), ~grip.around)
        if self.relation == "near":
            short = self._touch + self._distance / 2
            carry[:, :2] *= 1 - short / carry[:, :2].norm(dim=-1, keepdim=True).clamp(min=1e-6)
        off, bottom = carry[:, :2].norm(dim=-1), self._span(world, self._a)[0]
        rim = self._span(world, self._b)[1] * (self.relation != "near")
        seat, close = rim - 0.01 * (self.relation == "in"), min(0.02, min(self._b.size[:-1]) / 2)
        placed = (off < close) & (bottom < seat + 0.008)
        carry[:, 2] = seat - bottom + (2.5 * (off - 0.6 * close)).clamp(0, 0.07)
        carry[:, :2] *= torch.where((bottom < rim + 0.02) & (off > 0.03), 0.1, 1.0)[:, None]
        motion = torch.where(held[:, None], carry, grip.reach) * ~placed[:, None]
        return command(_GENTLE * motion, placed | ~grip.around)

    def still(self, draws: Draws) -> Still:
        level = replace(self, table=0.0)
        anywhere, own = Task.still(level, draws), self._a.size[-1]
        seat = anywhere.poses[:, self.props.index(self._b), :3].clone()
        seat[:, 2] += self._b.size[-1] + own
        found = carrying(anywhere, draws, self.props.index(self._a), seat, self._width, own)
        found.poses[..., 2] += self.table
        found.tool_position[:, 2] += self.table
        return replace(found, gripper_width=found.gripper_width.clamp(max=0.08))

    def _holds(self, world: World) -> Tensor:
        place, other = self.targets(world).unbind(1)
        bottom, (base, top) = self._span(world, self._a)[0], self._span(world, self._b)
        if self.relation == "near":
            gap = (place - other)[:, :2].norm(dim=-1) - self._touch
            return (gap < self._distance) & (bottom < _SLACK)
        turn = rotations.inverse(world.quaternion[:, world.index(self._b)])
        x, y, _ = rotations.rotate(turn, place - other).abs().unbind(-1)
        # Wholly within the other's outline, if that leaves the inner half of it to aim for.
        across, along = (max(own - self._width, own / 2) for own in _extents(self._b)[:2])
        x, y = x / across, y / along
        over = (x.hypot(y) if self._b.shape == "cylinder" else x.maximum(y)) < 1
        if self.relation == "in":
            return over & (bottom < top - _SLACK) & (bottom > base - _SLACK)
        return over & (bottom < top + _SLACK) & (bottom > base + min(self._b.size[-1], 0.002))

    def _span(self, world: World, prop: Prop) -> tuple[Tensor, Tensor]:
        """The heights of its bottom and its top above the table, whichever side it lies on."""
        index = world.index(prop)
        x, y, z = rotations.axis(rotations.inverse(world.quaternion[:, index]), 2).unbind(-1)
        size, middle = _extents(prop), world.position[:, index, 2] - self.table
        half = (x * size[0]).hypot(y * size[1]).hypot(z * size[2])
        return middle - half, middle + half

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
    def _touch(self) -> float:
        """How far apart their centres are when they touch."""
        return max(self._a.size[:-1]) + max(self._b.size[:-1])

    @property
    def _distance(self) -> float:
        return self.distance or _USUAL.get(self.relation, 0.0)

    @property
    def _phrases(self) -> list[str]:
        a, b = (prop.name.replace("_", " ") for prop in (self._a, self._b))
        return [phrase.format(a=a, b=b) for phrase in _PHRASES[self.relation]]


def _extents(prop: Prop) -> tuple[float, ...]:
    return (prop.size[0], *prop.size) if len(prop.size) == 2 else prop.size
