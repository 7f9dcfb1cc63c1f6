"""The physical side of every household task: put the first object on the first place."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sims import rotations
from sims.draws import Draws
from sims.household import catalog
from sims.household.generator import LOOSE_COUNT, Problem
from sims.household.scene import PROPS
from sims.tasks.handling import command, resting
from sims.tasks.task import Task, World

ON_PLACE = 0.045
"""Metres from a place's centre, along each axis, within which an object's centre is on it."""
MOVED = 0.01
"""Metres beyond which an object, or an arm that should hold still, has moved."""
_FINGERS, _LOWEST = 0.022, 0.014
"""The most by which the tool goes below an object's top, and its least height, in metres."""
_CLEAR = 0.065
"""Metres: what is carried is this high, above all else."""


class PutOnPlace(Task):
    """Unlike other tasks it knows each env's scene, which `begin` gives it."""

    props = PROPS
    axes = ("x", "y", "z")
    name = instruction = "household"

    def __init__(self, count: int, max_steps: int) -> None:
        self.max_steps = max_steps
        self.sizes = torch.zeros(count, len(PROPS), 3)
        """Half of each prop's extents."""
        self._first = torch.zeros(count, len(PROPS), 3)
        self._avoided, self.possible = torch.zeros(2, count, dtype=torch.bool)

    def begin(self, rows: Tensor, problems: Sequence[Problem]) -> Tensor:
        """Returns the props' poses [n, O, 7]."""
        halves = [[catalog.geometry(i.kind, small=i.small).half for i in p.items] for p in problems]
        self.sizes[rows] = sizes = torch.tensor(np.array(halves), dtype=torch.float32)
        poses = torch.tensor([problem.poses for problem in problems])
        height = sizes[..., 2:] * (torch.arange(len(PROPS)) < LOOSE_COUNT)[:, None]
        self._first[rows] = torch.cat([poses[..., :2], height], -1)
        self._avoided[rows] = torch.tensor([problem.avoided for problem in problems])
        self.possible[rows] = torch.tensor([problem.possible for problem in problems])
        return torch.cat([self._first[rows], rotations.from_yaw(poses[..., 2])], -1)

    def layout(self, draws: Draws) -> Tensor:
        """In a row. Every start brings a layout of its own in place of this."""
        poses = torch.zeros(len(draws), len(PROPS), 7)
        poses[..., 0], poses[..., 1], poses[..., 3] = 2, torch.arange(len(PROPS)), 1
        return poses

    def targets(self, world: World) -> Tensor:
        return world.position[:, ::LOOSE_COUNT]

    def success(self, world: World) -> Tensor:
        """It lies on the place, at rest and let go, and nothing else does."""
        loose, place = world.position[:, :LOOSE_COUNT], world.position[:, LOOSE_COUNT, None]
        over = ((loose - place)[..., :2].abs() < ON_PLACE).all(-1)
        let_go = world.once(resting)[:, 0] & ~world.touching[:, 0]
        return self.possible & over[:, 0] & ~over[:, 1:].any(1) & let_go

    def failure(self, world: World) -> Tensor:
        """The object to be avoided has been touched or moved."""
        moved = (world.position[:, 1] - self._first[:, 1]).norm(dim=-1) > MOVED
        return self._avoided & (moved | world.touching[:, 1])

    def expert(self, world: World) -> Tensor:
        (own, place), (depth, _, low) = self.targets(world).unbind(1), self.sizes[:, 0].unbind(1)
        reach, width = own - world.tool_position, world.gripper_width
        reach[:, 2] += (2 * low - _FINGERS).clamp(min=_LOWEST) - low
        off, touching = reach[:, :2].norm(dim=-1), world.touching[:, 0]
        around = (off < 0.012 + 0.014 * touching) & (reach[:, 2].abs() < 0.012)
        held = around & touching & (width < 2 * depth + 0.018)
        # The hand comes down a funnel, and opens before it does.
        reach[:, 2] += (2.5 * (off - 0.008)).clamp(0, 0.08) + 0.06 * ((width < 0.07) & ~around)

        carry, bottom = place - own, own[:, 2] - low
        far, floor = carry[:, :2].norm(dim=-1), 2 * self.sizes[:, LOOSE_COUNT, 2]
        placed = (far < 0.025) & (bottom < floor + 0.015)
        carry[:, 2] = (floor + 2.5 * (far - 0.012).clamp(min=0)).clamp(max=_CLEAR + 0.02) - bottom
        carry[:, :2] *= torch.where((bottom < _CLEAR - 0.02) & (far > 0.04), 0.1, 1.0)[:, None]
        motion = torch.where(held[:, None], carry, reach) * (self.possible & ~placed)[:, None]
        return command(motion, placed | ~around | ~self.possible)
