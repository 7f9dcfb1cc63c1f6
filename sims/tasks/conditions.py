"""A relation between props of one scene, with its check, expert, goal and progress."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from sims.draws import Draws
from sims.robots.arm import Patch
from sims.tasks.handling import Grasp, carrying, command, grasp, upright
from sims.tasks.outlines import centre, outline, span, tops
from sims.tasks.task import Prop, Still, World

SLACK = 0.006
"""Metres by which a prop may seem to hover, since its shape is known only by its extents."""
OPENED = 0.85
"""The share of its travel beyond which a drawer is open."""
_FINGERS = 0.025
"""The most by which the tool goes below the top of what it grasps."""
_CUBE_LIKE = 1.15
"""The most by which one side of a box is longer than another, for it to count as a cube."""
_MARGIN = 0.04
"""Metres outside the region that the hand may have to go."""


@dataclass(frozen=True)
class Condition(ABC):
    """Its methods take a `World`, and none has a memory."""

    phrases: ClassVar[tuple[str, ...]]
    """Ways to ask for it, of an object {a} and a target {b}."""
    has_target: ClassVar[bool] = True
    steps: ClassVar[int] = 40
    """The time limit of a stage."""
    usual_distance: ClassVar[float] = 0.0

    a: Prop
    b: Prop
    """The target, a drawer's cabinet, or else `a` again."""
    table: float = 0.0
    distance: float = 0.0
    """Beside a target, the widest gap between the two. For lifted, the least above the table."""
    others: tuple[Prop, ...] = ()
    """All props but `a`, for the expert to keep clear of."""
    region: Patch | None = None
    slot: float = 0.0
    """Metres from the target's middle at which `a` belongs, if it shares the target."""
    overhang: float = 0.0
    """A target's half-width up to which `a` may rest with its centre anywhere over it."""

    @abstractmethod
    def holds(self, world: World) -> Tensor:
        """bool [B], whether or not the hand has let go."""

    def stands(self, world: World) -> Tensor | bool:
        """Whether `a` has not toppled. A cube is the same on any side."""
        half = outline(self.a).half
        is_cube = self.a.shape == "box" and not self.a.parts and max(half) < _CUBE_LIKE * min(half)
        return is_cube or upright(world, self.a, math.pi / 4)

    def done(self, world: World) -> Tensor:
        """bool [B]: it holds, and the hand may go on to something else."""
        return world.once(self.holds) & ~world.touching[:, world.index(self.a)]

    @abstractmethod
    def expert(self, world: World) -> Tensor:
        """As `Task.expert`."""

    @abstractmethod
    def goal(self, world: World) -> Tensor:
        """[B, 3]: the position of `a` once it holds."""

    def progress(self, world: World) -> Tensor:
        """[B], from 0 to below 1: for reaching, for grasping, and for nearing the goal."""
        grip, place = self.grip(world), world.position[:, world.index(self.a)]
        carried = grip.held * (0.15 + 0.45 * closeness(self.goal(world) - place))
        return torch.where(self.holds(world), 0.95, 0.3 * closeness(grip.reach) + carried)

    def feasible(self, world: World) -> Tensor:
        """bool [B]: nothing is in the expert's way, in a scene at rest."""
        ends = self._low_points(world)
        if not (others := self.others):
            return self.reaches(ends).all(1)
        # The palm is 20 cm wide, and 4 cm above the tool.
        palm = ends[..., 2:] - self.table + max(self.a.size[-1] - _FINGERS, 0) + 0.036
        apart = (world.positions(*others)[:, None] - ends[:, :, None]).abs()
        sizes = ends.new_tensor([outline(prop).length for prop in others])
        under = (apart[..., 0] < 0.05 + sizes) & (apart[..., 1] < 0.125 + sizes)
        struck = under & (tops(world, others, self.table)[:, None] > palm)
        return (self.reaches(ends) & ~struck.any(-1)).all(1)

    def still(self, anywhere: Still, world: World, draws: Draws) -> Still:
        """Moments from all along the expert's way. `world` has the poses of `anywhere`."""
        seat, half = self.goal(world), outline(self.a).width
        found = carrying(anywhere, draws, world.index(self.a), seat, half, self.a.size[-1])
        return replace(found, gripper_width=found.gripper_width.clamp(max=0.08))

    def grip(self, world: World) -> Grasp:
        index, own = world.index(self.a), outline(self.a)
        spot = centre(world, self.a).clone()
        spot[:, 2] += max(own.half[2] - _FINGERS, 0)
        grip = grasp(world, self.a, spot, min(own.width, 0.024))
        narrow = world.gripper_width < min(2 * math.hypot(*own.half[:2]) + 0.004, 0.07)
        return replace(grip, held=grip.around & world.touching[:, index] & narrow)

    def _low_points(self, world: World) -> Tensor:
        """[B, N, 3]: where the hand is down at the object's height."""
        return torch.stack([world.position[:, world.index(self.a)], self.goal(world)], 1)

    def reaches(self, points: Tensor) -> Tensor:
        """bool [...]: the hand may go to `points` [..., 2 or 3]."""
        (x0, y0), (x1, y1) = self.region or ((-math.inf,) * 2, (math.inf,) * 2)
        x, y = points[..., 0], points[..., 1]
        return (x > x0 - _MARGIN) & (x < x1 + _MARGIN) & (y > y0 - _MARGIN) & (y < y1 + _MARGIN)

    def over_obstacles(self, world: World, motion: Tensor, lowest: Tensor | None = None) -> Tensor:
        """`motion` [B, 3], rising first if it goes far. `lowest` [B] is the height of what must
        clear the other props: by default the fingertips."""
        if not self.others:
            return motion
        lowest = world.tool_position[:, 2] - self.table - 0.01 if lowest is None else lowest
        rise = tops(world, self.others, self.table).amax(-1) + 0.02 - lowest
        off = motion[:, :2].norm(dim=-1)
        far = (off / 0.02 - 1).clamp(0, 1)
        pace = (0.06 / off).clamp(max=1) * (1 - far * (rise / 0.025 - 0.8).clamp(0, 0.95))
        up = motion[:, 2].clamp(min=-0.06)
        return torch.cat(
            [motion[:, :2] * pace[:, None], up.lerp(up.maximum(rise), far)[:, None]], 1
        )


class Lifted(Condition):
    phrases = ("lift the {a}", "pick up the {a}", "raise the {a} off the table")
    has_target, usual_distance = False, 0.1

    def holds(self, world: World) -> Tensor:
        up = span(world, self.a, self.table)[0] > self.distance
        return up & world.touching[:, world.index(self.a)]

    def done(self, world: World) -> Tensor:
        return self.holds(world)

    def expert(self, world: World) -> Tensor:
        grip = self.grip(world)
        up = pad(torch.zeros_like(grip.reach[:, :2]), (0, 1), value=0.04)
        reach = self.over_obstacles(world, grip.reach)
        return command(torch.where(grip.held[:, None], up, reach), ~grip.around)

    def goal(self, world: World) -> Tensor:
        height = self.table + self.distance + self.a.size[-1] + 0.02
        return pad(world.position[:, world.index(self.a), :2], (0, 1), value=height)


def closeness(offset: Tensor) -> Tensor:
    """[B]: 1 for an `offset` [B, N] of zero, falling towards 0 over some 30 cm."""
    return (-offset.norm(dim=-1) / 0.15).exp()
