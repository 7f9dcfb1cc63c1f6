"""The room that a prop takes, and the room inside it, from its shapes alone."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from sims import rotations
from sims.tasks.task import Part, Prop, World

_SHALLOWEST = 0.01
"""Metres from floor to rim, below which a prop is no container."""


@dataclass(frozen=True)
class Outline:
    """A box or an upright cylinder, in the prop's own frame. A drawer's leaves out its knob."""

    centre: tuple[float, ...]
    half: tuple[float, ...]
    is_round: bool
    depth: float | None = None
    """From the rim down to the inner floor, if its parts make a container."""

    @property
    def width(self) -> float:
        """Half its narrow side."""
        return min(self.half[:2])

    @property
    def length(self) -> float:
        """Half its long side."""
        return max(self.half[:2])


@cache
def outline(prop: Prop) -> Outline:
    if not prop.parts:
        return Outline((0.0, 0.0, 0.0), _extents(prop.size), prop.shape == "cylinder")
    shapes = [Part("box", _extents(prop.size), (0.0, 0.0, 0.0)), *prop.parts]
    middles = torch.tensor([shape.offset for shape in shapes], dtype=torch.float64)
    halves = torch.tensor([_extents(shape.size) for shape in shapes], dtype=torch.float64)
    lows, highs = middles - halves, middles + halves
    low, high = lows.amin(0), highs.amax(0)
    floor = halves[:, :2].prod(-1).argmax()
    over_floor = ((middles - middles[floor]).abs() < halves)[:, :2].all(-1)
    depth = float(high[2] - highs[over_floor, 2].max())
    if hollow := depth > _SHALLOWEST:
        low[:2], high[:2] = lows[floor, :2], highs[floor, :2]
    centre, half = (tuple(x.tolist()) for x in ((low + high) / 2, (high - low) / 2))
    is_round = prop.shape == "cylinder" and not prop.slides
    return Outline(centre, half, is_round, depth if hollow else None)


def centre(world: World, prop: Prop) -> Tensor:
    """[B, 3]: the middle of its outline."""
    index, offset = world.index(prop), outline(prop).centre
    place = world.position[:, index]
    if not any(offset):
        return place
    return place + rotations.rotate(world.quaternion[:, index], place.new_tensor(offset))


def span(world: World, prop: Prop, table: float) -> tuple[Tensor, Tensor]:
    """The heights [B] of its bottom and its top above the table, whichever side it lies on."""
    size, middle = outline(prop).half, centre(world, prop)[:, 2] - table
    up = world.once(_upwards)[:, world.index(prop)]
    half = (up[:, 0] * size[0]).hypot(up[:, 1] * size[1]).hypot(up[:, 2] * size[2])
    return middle - half, middle + half


def tops(world: World, props: tuple[Prop, ...], table: float) -> Tensor:
    """[B, len(props)]: the height of each one's top above the table, were it upright."""
    above = [outline(prop).centre[2] + outline(prop).half[2] - table for prop in props]
    return world.positions(*props)[..., 2] + world.position.new_tensor(above)


def footprints(world: World, props: tuple[Prop, ...]) -> Tensor:
    """[B, N, 3]: circles (x, y, radius) that `props` keep free. A drawer keeps its whole run."""
    circles = [world.position.new_zeros(len(world.position), 0, 3)]
    for prop in props:
        places = world.position[:, world.index(prop), None]
        if slide := prop.slides:
            housing = world.props.index(slide.within)
            ahead = rotations.axis(world.quaternion[:, housing], 0)[:, None]
            reach = slide.shut[0] + slide.travel - prop.clearance / 2
            run = torch.linspace(0, reach, 6, device=ahead.device)
            places = world.position[:, housing, None] + run[:, None] * ahead
        radius = torch.full_like(places[..., :1], prop.clearance)
        circles.append(torch.cat([places[..., :2], radius], -1))
    return torch.cat(circles, 1)


def room(points: Tensor, circles: Tensor) -> Tensor:
    """[B, P]: the distance from each of `points` [B, P, 2] to the nearest circle, at most 1 m."""
    gaps = (points[:, :, None] - circles[:, None, :, :2]).norm(dim=-1) - circles[:, None, :, 2]
    return torch.cat([gaps, torch.ones_like(points[..., :1])], -1).amin(-1)


def _upwards(world: World) -> Tensor:
    """[B, O, 3]: the vertical, in each prop's own frame."""
    return rotations.axis(rotations.inverse(world.quaternion), 2)


def _extents(size: tuple[float, ...]) -> tuple[float, ...]:
    return (size[0], size[-2], size[-1])
