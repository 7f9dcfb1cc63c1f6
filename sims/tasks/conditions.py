"""A relation between props of one scene, and those that need the object carried.

Directions are as someone who faces the robot sees them, as the front camera does.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from sims import rotations
from sims.draws import Draws
from sims.robots.arm import Patch
from sims.tasks.handling import Grasp, carrying, command, grasp
from sims.tasks.outlines import centre, footprints, outline, room, span, tops
from sims.tasks.task import Prop, Still, World

SLACK = 0.006
"""Metres by which a prop may seem to hover, since its shape is known only by its extents."""
OPENED = 0.85
"""The share of its travel beyond which a drawer is open."""
_FINGERS = 0.025
"""The most by which the tool goes below the top of what it grasps."""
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


class Placed(Condition):
    """The expert grasps from above, and does not turn the hand."""

    @abstractmethod
    def seat(self, world: World) -> tuple[Tensor, Tensor, Tensor]:
        """Where to let go [B, 2], the height [B] at which to, and that of the rim to cross."""

    def goal(self, world: World) -> Tensor:
        spot, height, _ = self.seat(world)
        return torch.cat([spot, height[:, None] + self.table + self.a.size[-1]], -1)

    def expert(self, world: World) -> Tensor:
        grip, (spot, seat, rim) = self.grip(world), self.seat(world)
        carry = pad(spot - centre(world, self.a)[:, :2], (0, 1))
        off, bottom = carry[:, :2].norm(dim=-1), span(world, self.a, self.table)[0]
        close = self._tolerance
        placed = (off < close) & (bottom < seat + 0.008)
        carry[:, 2] = seat - bottom + (2.5 * (off - 0.6 * close)).clamp(0, 0.07)
        if outline(self.b).depth:  # It stays above the rim until it is over its place.
            carry[:, 2] += (rim - seat) * (off / close - 1).clamp(0, 1)
        if self.others:
            placed |= self.holds(world) & ~grip.held & (off < 0.06)
            carry = self.over_obstacles(world, carry, bottom)
        else:
            carry[:, :2] *= torch.where((bottom < rim + 0.02) & (off > 0.03), 0.1, 1.0)[:, None]
        reach = self.over_obstacles(world, grip.reach)
        motion = torch.where(grip.held[:, None], carry, reach) * ~placed[:, None]
        if self.others:  # An open hand that still touches it withdraws.
            motion[:, 2] += 0.02 * (placed & (world.gripper_width > 0.06))
        return command(motion, placed | ~grip.around)

    @property
    def _tolerance(self) -> float:
        return 0.006 if self.slot else min(0.02, outline(self.b).width / 2)


class On(Placed):
    phrases = (
        "put the {a} on the {b}",
        "place the {a} onto the {b}",
        "set the {a} down on the {b}",
    )

    def holds(self, world: World) -> Tensor:
        bottom, (base, top) = span(world, self.a, self.table)[0], span(world, self.b, self.table)
        raised = bottom > base + (min(outline(self.b).half[2], 0.002) if self.b.solid else -SLACK)
        if self.b.parts and not outline(self.b).depth:  # Not within it, as in a cabinet.
            raised = bottom > top - SLACK
        return self.over(world) & (bottom < top + SLACK) & raised

    def over(self, world: World) -> Tensor:
        turn = rotations.inverse(world.quaternion[:, world.index(self.b)])
        level = pad((centre(world, self.a) - centre(world, self.b))[:, :2], (0, 1))
        apart = rotations.rotate(turn, level).abs()
        x, y = apart[:, 0] / self.leeway[0], apart[:, 1] / self.leeway[1]
        within = (x.hypot(y) if outline(self.b).is_round else x.maximum(y)) < 1
        return within & (
            apart[:, 2] < max(outline(self.b).half[2], *self.leeway)
        )  # If tipped over.

    @cached_property
    def leeway(self) -> list[float]:
        """Wholly within the target's outline, if that leaves the inner half of it to aim for."""
        width, halves = outline(self.a).width, outline(self.b).half[:2]
        return [max(half - width, half / 2, min(half, self.overhang)) for half in halves]

    def seat(self, world: World) -> tuple[Tensor, Tensor, Tensor]:
        spot, own = centre(world, self.b)[:, :2], outline(self.b)
        if slide := self.b.slides:  # In the part of a drawer that comes out.
            ahead = rotations.axis(world.quaternion[:, world.index(self.b)], 0)[:, :2]
            spot = spot + (max(own.half[0] - OPENED * slide.travel / 2, 0) + self.slot) * ahead
        elif self.slot:  # The fingers open along y, so there is more room along x.
            spot = torch.stack([spot[:, 0] + self.slot, spot[:, 1]], -1)
        rim = span(world, self.b, self.table)[1]
        return spot, rim - (min(own.depth, 0.04) if own.depth else self._drop), rim

    _drop: ClassVar[float] = 0.0
    """How far below the rim to let go, where the target's depth is not known."""


class In(On):
    phrases = ("put the {a} in the {b}", "place the {a} into the {b}", "drop the {a} in the {b}")
    _drop = 0.01

    def holds(self, world: World) -> Tensor:
        bottom, (base, top) = span(world, self.a, self.table)[0], span(world, self.b, self.table)
        # What lies on the table, where an open drawer has been, is not in it.
        lowest = base + SLACK / 4 if self.b.slides else base - SLACK
        return self.over(world) & (bottom < top - SLACK) & (bottom > lowest)


class Near(Placed):
    phrases = ("put the {a} near the {b}", "move the {a} next to the {b}", "set the {a} by the {b}")
    usual_distance = 0.07

    def holds(self, world: World) -> Tensor:
        gap = self._apart(world).norm(dim=-1) - self._touch
        near = (gap < self.distance) & (span(world, self.a, self.table)[0] < SLACK)
        if self.others:  # Not under the target, nor beside one that is being carried past.
            carried = span(world, self.b, self.table)[0] > 0.015
            near &= (gap > -self._touch / 2) & ~(carried & world.touching[:, world.index(self.b)])
        return near

    def seat(self, world: World) -> tuple[Tensor, Tensor, Tensor]:
        spot = self._best(world)[0]
        return spot, torch.zeros_like(spot[:, 0]), torch.zeros_like(spot[:, 0])

    def feasible(self, world: World) -> Tensor:
        return super().feasible(world) & (self._best(world)[1] == 0)

    def _ways(self, world: World) -> tuple[Tensor, Tensor]:
        """Directions [B, N, 2] from the target in which `a` may go, and a cost [B, N] for each."""
        own = normalize(self._apart(world), dim=-1, eps=1e-6)[:, None]
        angles = torch.arange(12, device=own.device) * math.pi / 6
        around = torch.stack([angles.cos(), angles.sin()], -1).expand(len(own), -1, -1)
        ways = torch.cat([own, around], 1) if self.others else own
        return ways, 0.01 * (ways - own).norm(dim=-1)

    def _best(self, world: World) -> tuple[Tensor, Tensor]:
        """The best spot [B, 2], and the metres of room [B] that it lacks."""
        ways, cost = self._ways(world)
        gap = max(self.distance / 2, min(0.045, self.distance - 0.025))
        gap = gap if self.others else self.distance / 2
        spots = centre(world, self.b)[:, None, :2] + (self._touch + gap) * ways
        circles = footprints(world, tuple(prop for prop in self.others if prop != self.b))
        lacking = (self.a.clearance - room(spots, circles)).clamp(min=0) + ~self.reaches(spots)
        best = (cost + 10 * lacking).argmin(-1)
        rows = torch.arange(len(best), device=best.device)
        return spots[rows, best], lacking[rows, best]

    def _apart(self, world: World) -> Tensor:
        return (centre(world, self.a) - centre(world, self.b))[:, :2]

    @property
    def _touch(self) -> float:
        """How far apart their centres are when they touch."""
        return outline(self.a).length + outline(self.b).length


class Beside(Near):
    """Near, and within 45 degrees of one direction from the target."""

    angle: ClassVar[float]
    usual_distance = 0.09

    def holds(self, world: World) -> Tensor:
        x, y = normalize(self._apart(world), dim=-1).unbind(-1)
        return super().holds(world) & (
            x * math.cos(self.angle) + y * math.sin(self.angle) > 0.5**0.5
        )

    def _ways(self, world: World) -> tuple[Tensor, Tensor]:
        turns = torch.linspace(-0.4, 0.4, 3, device=world.position.device)
        turns = turns.expand(len(world.position), -1)
        angles = self.angle + turns
        return torch.stack([angles.cos(), angles.sin()], -1), 0.01 * turns.abs()

    def feasible(self, world: World) -> Tensor:
        straight = self._best(world)[0] - centre(world, self.b)[:, :2]
        across = straight[:, 0] * math.sin(self.angle) - straight[:, 1] * math.cos(self.angle)
        return super().feasible(world) & (across.abs() < 1e-4)


def _beside(*places: str) -> tuple[str, ...]:
    return tuple(f"{verb} the {{a}} {at} the {{b}}" for verb in ("put", "move") for at in places)


class LeftOf(Beside):
    phrases, angle = _beside("to the left of", "on the left side of"), -math.pi / 2


class RightOf(Beside):
    phrases, angle = _beside("to the right of", "on the right side of"), math.pi / 2


class InFrontOf(Beside):
    phrases, angle = _beside("in front of", "to the front of"), 0.0


class Behind(Beside):
    phrases, angle = _beside("behind", "to the back of"), math.pi


def closeness(offset: Tensor) -> Tensor:
    """[B]: 1 for an `offset` [B, N] of zero, falling towards 0 over some 30 cm."""
    return (-offset.norm(dim=-1) / 0.15).exp()
