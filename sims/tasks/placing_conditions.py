"""The relations whose object is carried and put down: on, in, near, and to one side.

Directions are as someone who faces the robot sees them, as the front camera does.
"""

import math
from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from sims import rotations
from sims.tasks.conditions import OPENED, SLACK, Condition
from sims.tasks.handling import command
from sims.tasks.outlines import centre, footprints, outline, room, span
from sims.tasks.task import World

_FINGER_GAP = 0.045
"""Metres from the target at which an open finger fits in between."""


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
        return self.over(world) & (bottom < top + SLACK) & raised & self.stands(world)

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
    phrases: ClassVar[tuple[str, ...]] = (
        "put the {a} near the {b}",
        "move the {a} next to the {b}",
        "set the {a} by the {b}",
    )
    usual_distance = 0.07

    def holds(self, world: World) -> Tensor:
        gap = self._apart(world).norm(dim=-1) - self._touch
        near = (gap < self.distance) & (span(world, self.a, self.table)[0] < SLACK)
        if self.others:  # Not under the target, nor beside one that is being carried past.
            carried = span(world, self.b, self.table)[0] > 0.015
            near &= (gap > -self._touch / 2) & ~(carried & world.touching[:, world.index(self.b)])
        return near & self.stands(world)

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
        gap = max(self.distance / 2, _FINGER_GAP if self.others else 0)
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
