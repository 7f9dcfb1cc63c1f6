"""Layouts for stages: each can be done in its turn, and none is done by chance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from sims import rotations
from sims.draws import Draws
from sims.robots.arm import Patch
from sims.tasks.conditions import Condition
from sims.tasks.outlines import footprints, room
from sims.tasks.placing_conditions import On, Placed
from sims.tasks.sliding_conditions import Closed
from sims.tasks.task import LayoutError, Prop, World, try_scatter

_YAW = 0.25
"""The most, in radians, by which a cabinet faces away from the x axis."""
_TRIES = (2, 4, 8, 16, *[64] * 200)
"""Layouts drawn in each round for each row that has none yet."""
_ENOUGH = 8
"""Hits among trial layouts from which every row can be trusted to find one."""
_ASIDE = 0.04, 0.12
"""Metres along x and y by which distractors may lie outside a crowded region."""


@dataclass
class Layouts:
    props: Sequence[Prop]
    plan: Sequence[Condition]
    opened: Sequence[str]
    """The drawers that start open."""
    distractors: Sequence[str]
    region: Patch
    table: float

    def draw(self, draws: Draws) -> Tensor:
        """[B, O, 7], before any stage of `plan`."""
        poses, left = torch.zeros(len(draws), len(self.props), 7), torch.arange(len(draws))
        spots = draws.fork()
        for tries in _TRIES:
            attempt, fits = self._attempt(spots[left.repeat_interleave(tries)], self._aside)
            fits = fits.view(len(left), tries)
            poses[left] = attempt[torch.arange(len(left)) * tries + fits.byte().argmax(1)]
            if not len(left := left[~fits.any(1)]):
                return poses
        raise self._no_room()

    @cached_property
    def _aside(self) -> Sequence[str]:
        """What goes outside the region. A task with too few layouts is refused here, at once."""
        for aside, tries in (((), 128), (self.distractors, 128), (self.distractors, 4096)):
            trials = Draws([(0,)])[torch.zeros(tries, dtype=torch.long)]
            if self._attempt(trials, aside)[1].sum() >= _ENOUGH:
                return aside
        raise self._no_room()

    def _attempt(self, draws: Draws, aside: Sequence[str]) -> tuple[Tensor, Tensor]:
        poses, fits = _scattered(draws, self.props, self.opened, aside, self.region)
        poses[..., 2] += self.table
        if fits.any():
            fits[fits.clone()] = _suits(poses[fits], self.props, self.plan)
        return poses, fits

    def _no_room(self) -> LayoutError:
        return LayoutError(
            f"No layout of {len(self.props)} objects between {self.region[0]} and {self.region[1]} "
            "leaves room for every stage. List fewer objects, change the stages, or widen the "
            "task's region."
        )


def advanced(
    poses: Tensor, props: Sequence[Prop], plan: Sequence[Condition], done: int = 0
) -> Tensor:
    """The poses [B, O, 7] after all of `plan`, from those after its first `done` stages."""
    names = tuple(prop.name for prop in props)
    for count, own in enumerate(plan[done:], done):
        index = names.index(own.a.name)
        before, poses = poses, poses.clone()
        poses[:, index, :3] = own.goal(World.at_rest(names, before))
        if isinstance(own, Placed):  # The fingers square it up.
            poses[:, index, 3:] = torch.eye(4)[0]
        carry_along(poses, before, names, plan[:count], own.a)
    return poses


def carry_along(
    poses: Tensor, before: Tensor, names: tuple[str, ...], done: Sequence[Condition], moved: Prop
) -> None:
    """Shift in `poses` whatever the stages `done` left in `moved`, by its change from `before`."""
    shift = (poses - before)[:, names.index(moved.name), :3]
    for own in {own.a.name: own for own in done}.values():
        if isinstance(own, On) and own.b == moved:
            poses[:, names.index(own.a.name), :3] += shift


def _scattered(
    draws: Draws, props: Sequence[Prop], opened: Sequence[str], aside: Sequence[str], region: Patch
) -> tuple[Tensor, Tensor]:
    """Poses, and whether they fit. A cabinet stands on the robot's side and faces away from it."""
    ((x0, y0), (x1, y1)), (dx, dy) = region, _ASIDE
    names, poses = tuple(prop.name for prop in props), torch.zeros(len(draws), len(props), 7)
    fits = torch.ones(len(draws), dtype=torch.bool)
    standing: tuple[Prop, ...] = ()
    for drawer in props:
        if slide := drawer.slides:
            housing = props[names.index(slide.within)]
            more = dy * (drawer.name in aside)
            place = draws.between((x0 - 0.03, y0 - more), (x0 + 0.04, y1 + more))
            place = pad(place, (0, 1), value=housing.size[-1])
            facing = rotations.from_yaw(_YAW * (2 * draws.uniform() - 1))
            offset = torch.tensor(slide.shut)
            offset[0] += slide.travel * (drawer.name in opened)
            knob = place + rotations.rotate(facing, offset)
            for prop, spot in ((housing, place), (drawer, knob)):
                poses[:, names.index(prop.name)] = torch.cat([spot, facing], -1)
            world = World.at_rest(names, poses)
            run = footprints(world, (housing, drawer))
            fits &= (room(run[..., :2], footprints(world, standing)) > run[..., 2]).all(-1)
            standing += (housing, drawer)
    for outside, patch in ((False, region), (True, ((x0 - dx, y0 - dy), (x1 + dx, y1 + dy)))):
        if loose := [p for p in props if p not in standing and (p.name in aside) == outside]:
            taken = footprints(World.at_rest(names, poses), standing)
            places, free = try_scatter(draws, loose, *patch, taken, tries=24)
            heights = torch.tensor([prop.size[-1] for prop in loose]).expand(len(draws), -1)
            turns = rotations.from_yaw(2 * torch.pi * draws.uniform(len(loose)))
            own = [names.index(prop.name) for prop in loose]
            poses[:, own], fits = torch.cat([places, heights[..., None], turns], -1), fits & free
            standing += tuple(loose)
    return poses, fits


def _suits(poses: Tensor, props: Sequence[Prop], plan: Sequence[Condition]) -> Tensor:
    names, good = tuple(prop.name for prop in props), torch.ones(len(poses), dtype=torch.bool)
    for count, own in enumerate(plan):
        poses = advanced(poses, props, plan[:count], max(count - 1, 0))
        world = World.at_rest(names, poses)
        good &= own.feasible(world)
        for later in plan[count:]:
            if not isinstance(later, Closed):  # Nor may a nudge be enough.
                good &= ~replace(later, distance=later.distance + 0.02).holds(world)
    return good
