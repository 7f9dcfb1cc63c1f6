"""What the tasks that pick a cube up have in common: expert moves, and scenes along the way."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sims.draws import Draws
from sims.tasks.task import Prop, Still, World

HALF = 0.02
"""Half a cube's side, in metres."""


@dataclass(frozen=True)
class Grasp:
    reach: Tensor
    """[B, 3]: the motion that brings the fingers around the thing."""
    around: Tensor
    """bool [B]: they are around it, and should close."""
    held: Tensor
    """bool [B]."""


def grasp(world: World, prop: Prop, spot: Tensor | None = None, half: float = HALF) -> Grasp:
    """Of `prop` from above, at `spot` [B, 3] (its centre by default), where it is 2 `half` wide."""
    index, width = world.index(prop), world.gripper_width
    reach = (world.position[:, index] if spot is None else spot) - world.tool_position
    off, touching = reach[:, :2].norm(dim=-1), world.touching[:, index]
    around = (off < 0.6 * half + 0.012 * touching) & (reach[:, 2].abs() < 0.012)
    # The hand comes down a funnel: the further from the thing, the higher it stays.
    reach[:, 2] += (2.5 * (off - 0.4 * half)).clamp(0, 0.08)
    reach[:, 2] += 0.06 * ((width < 3.2 * half) & ~around)  # Open before coming down.
    return Grasp(reach, around, around & touching & (width < 3 * half))


def put_on(world: World, cube: Prop, base: Prop, tolerance: float) -> Tensor:
    """The expert's command that sets `cube` on `base`, within `tolerance` metres of its middle."""
    grip, top = grasp(world, cube), 2 * base.size[-1]
    place = world.position[:, world.index(cube)]
    carry = world.position[:, world.index(base)] - place
    off = carry[:, :2].norm(dim=-1)
    placed = (off < tolerance) & (place[:, 2] < top + HALF + 0.008)
    carry[:, 2] += top / 2 + HALF + (2.5 * (off - 0.6 * tolerance)).clamp(0, 0.07)
    too_low = (place[:, 2] < top + 2 * HALF) & (off > 0.03)
    carry[:, :2] *= torch.where(too_low, 0.1, 1.0)[:, None]
    motion = torch.where(grip.held[:, None], carry, grip.reach) * ~placed[:, None]
    # A gripper with one moving jaw still touches the cube when it has opened, and must step aside.
    leaning = placed & world.touching[:, world.index(cube)] & (world.gripper_width > 3 * HALF)
    motion[:, :2] += grip.reach[:, :2] * leaning[:, None]
    return command(motion, placed | ~grip.around)


def command(motion: Tensor, opened: Tensor, turn: Tensor | None = None) -> Tensor:
    """What `Task.expert` returns, given `opened` as bool [B]."""
    turn = torch.zeros_like(motion) if turn is None else turn
    return torch.cat([motion, turn, opened.float()[:, None]], -1)


def at_rest(world: World, prop: Prop) -> Tensor:
    """bool [B]: slower than 1 cm/s and 0.2 rad/s."""
    return world.once(resting)[:, world.index(prop)].clone()


def resting(world: World) -> Tensor:
    """bool [B, O]: `at_rest` for every prop."""
    speed, spin = world.velocity.unflatten(-1, (2, 3)).norm(dim=-1).unbind(-1)
    return (speed < 0.01) & (spin < 0.2)


def nearby(draws: Draws) -> Tensor:
    """[B, 3]: the hand's offset from what it works on. Mostly small, where precision counts."""
    near = draws.normal(3) * 0.06 * draws.uniform(1)
    near[:, 2] = 1.5 * near[:, 2].abs() - 0.006
    return near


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
