"""What the tasks that pick a prop up share: expert moves, tests of success, and still scenes."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sims import rotations
from sims.draws import Draws
from sims.tasks.task import Prop, Still, Task, World

HALF = 0.02
"""Half a cube's side, in metres."""
_OPEN = 0.077
"""Metres between the fingers at which the gripper is open, however wide the prop."""


@dataclass(frozen=True)
class Grasp:
    reach: Tensor
    """[B, 3]: the motion that brings the fingers around the object."""
    around: Tensor
    """bool [B]: they are around it, and should close."""
    held: Tensor
    """bool [B]."""


def grasp(world: World, prop: Prop, spot: Tensor | None = None, half: float | None = None) -> Grasp:
    """Grasp `prop` from above, at `spot` [B, 3], where it is 2 `half` wide.

    By default that is at its centre, or 2 cm below its top if it is tall, across its narrow side.
    """
    index, width = world.index(prop), world.gripper_width
    half = _half_width(prop) if half is None else half
    reach = (world.position[:, index] if spot is None else spot) - world.tool_position
    if spot is None:
        reach[:, 2] += _grip_height(prop)
    off, touching = reach[:, :2].norm(dim=-1), world.touching[:, index]
    around = (off < 0.6 * half + 0.012 * touching) & (reach[:, 2].abs() < 0.012)
    # The hand comes down a funnel: the further from the object, the higher it stays.
    reach[:, 2] += (2.5 * (off - 0.4 * half)).clamp(0, 0.08)
    reach[:, 2] += 0.06 * ((width < min(3.2 * half, _OPEN)) & ~around)  # Open before coming down.
    return Grasp(reach, around, around & touching & (width < min(3 * half, _OPEN)))


def put_on(
    world: World, prop: Prop, base: Prop, tolerance: float = 0.015, floor: float | None = None
) -> Tensor:
    """The expert's command that sets `prop` on `base`, within `tolerance` metres of its middle.

    For a container, `floor` is the height of its inner floor above the table, and `prop` goes in.
    """
    grip, top, low = grasp(world, prop), 2 * base.size[-1], prop.size[-1]
    seat = top if floor is None else floor
    place = world.position[:, world.index(prop)]
    carry = world.position[:, world.index(base)] - place
    off = carry[:, :2].norm(dim=-1)
    placed = (off < tolerance) & (place[:, 2] < seat + low + 0.008)
    carry[:, 2] += seat - top / 2 + low + (2.5 * (off - 0.6 * tolerance)).clamp(0, 0.07)
    if floor is not None:  # It stays above the rim until it is over the middle.
        carry[:, 2] += (top - floor) * (off / tolerance - 1).clamp(0, 1)
    too_low = (place[:, 2] < top + low + HALF) & (off > 0.03)
    carry[:, :2] *= torch.where(too_low, 0.1, 1.0)[:, None]
    motion = torch.where(grip.held[:, None], carry, grip.reach) * ~placed[:, None]
    # A gripper with one moving jaw still touches the prop when it has opened, and must step aside.
    opened = world.gripper_width > min(3 * _half_width(prop), _OPEN)
    leaning = placed & world.touching[:, world.index(prop)] & opened
    motion[:, :2] += grip.reach[:, :2] * leaning[:, None]
    return command(motion, placed | ~grip.around)


def command(motion: Tensor, opened: Tensor, turn: Tensor | None = None) -> Tensor:
    """What `Task.expert` returns, given `opened` as bool [B]."""
    turn = torch.zeros_like(motion) if turn is None else turn
    return torch.cat([motion, turn, opened.float()[:, None]], -1)


def at_rest(world: World, prop: Prop) -> Tensor:
    """bool [B]: slower than 1 cm/s and 0.2 rad/s."""
    return world.once(resting)[:, world.index(prop)].clone()


def released(world: World, prop: Prop) -> Tensor:
    """bool [B]: at rest, and not touched by the hand."""
    return at_rest(world, prop) & ~world.touching[:, world.index(prop)]


def upright(world: World, prop: Prop, tolerance: float = 0.2) -> Tensor:
    """bool [B]: tilted by less than `tolerance` radians."""
    return rotations.axis(world.quaternion[:, world.index(prop)], 2)[:, 2] > math.cos(tolerance)


def inside(world: World, prop: Prop, container: Prop) -> Tensor:
    """bool [B]: its origin is within the upright container's outline, and its base below the rim.

    The outline is the ellipse that the container's `size` gives, less the prop's half-width.
    """
    place, middle = world.positions(prop, container).unbind(1)
    turn = rotations.inverse(world.quaternion[:, world.index(container)])
    x, y, z = rotations.rotate(turn, place - middle).unbind(-1)
    across, along = (
        max(half - _half_width(prop), half / 2) for half in (container.size[0], container.size[-2])
    )
    rim = container.size[-1]
    within = ((x / across).hypot(y / along) < 1) & (z > -rim) & (z - prop.size[-1] < rim - 0.005)
    return within & upright(world, container, math.pi / 4)


def resting(world: World) -> Tensor:
    """bool [B, O]: `at_rest` for every prop."""
    speed, spin = world.velocity.unflatten(-1, (2, 3)).norm(dim=-1).unbind(-1)
    return (speed < 0.01) & (spin < 0.2)


def nearby(draws: Draws) -> Tensor:
    """[B, 3]: the hand's offset from what it works on. Mostly small, where precision counts."""
    near = draws.normal(3) * 0.06 * draws.uniform(1)
    near[:, 2] = 1.5 * near[:, 2].abs() - 0.006
    return near


def put_on_still(
    task: Task, draws: Draws, prop: Prop, base: Prop, floor: float | None = None
) -> Still:
    """For `Task.still`: moments from all along `put_on` with the same arguments."""
    anywhere, low = Task.still(task, draws), prop.size[-1]
    seat = anywhere.poses[:, task.props.index(base), :3].clone()
    seat[:, 2] = low + (2 * base.size[-1] if floor is None else floor)
    found = carrying(anywhere, draws, task.props.index(prop), seat, _half_width(prop), low)
    found.tool_position[:, 2] += _grip_height(prop)
    return replace(found, gripper_width=found.gripper_width.clamp(max=0.08))


def carrying(
    anywhere: Still, draws: Draws, index: int, seat: Tensor, half: float = HALF, low: float = HALF
) -> Still:
    """The hand anywhere, or near prop `index`, or carrying it, or letting it go at `seat`.

    It is 2 `half` wide, and its centre is `low` above the table when it stands there.
    """
    poses = anywhere.poses.clone()
    cube, phase = poses[:, index, :3], draws.uniform(1)
    roaming, reaching, moving = phase < 0.2, phase < 0.6, phase < 0.8

    near, lower = nearby(draws), anywhere.tool_position * torch.tensor([1, 1, 0.6])
    tool = torch.where(reaching, cube + near, torch.where(moving, lower, seat + near))
    tool = torch.where(roaming, anywhere.tool_position, tool)

    gripped = ~reaching & (moving | (draws.uniform(1) < 0.7))
    in_hand = tool + draws.between((-0.018, -0.002, -0.018), (0.018, 0.002, 0.008))
    in_hand[:, 2].clamp_(min=low)
    dropped = seat + draws.between((-0.04, -0.04, 0.0), (0.04, 0.04, 0.0))
    poses[:, index, :3] = torch.where(reaching, cube, torch.where(gripped, in_hand, dropped))
    squared = gripped & (draws.uniform(1) < 0.8)
    poses[:, index, 3:] = torch.where(squared, torch.eye(4)[0], poses[:, index, 3:])
    grip = torch.where(squared[:, 0], 2 * half, (2.2 + 1.8 * draws.uniform()) * half)
    return Still(poses, tool, torch.where(gripped[:, 0], grip, anywhere.gripper_width))


def _half_width(prop: Prop) -> float:
    return min(prop.size[:-1])


def _grip_height(prop: Prop) -> float:
    """The tool's height above the prop's centre, so that the palm stays clear of its top."""
    return max(prop.size[-1] - HALF, 0.0)
