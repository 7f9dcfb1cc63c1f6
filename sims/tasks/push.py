"""Push a puck onto a mat, between the cubes. The puck is too wide to be picked up."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from sims import rotations
from sims.draws import Draws
from sims.tasks import paraphrases
from sims.tasks.handling import command, nearby
from sims.tasks.pick_place import CUBES
from sims.tasks.task import Prop, Still, Task, World, scatter

RADIUS, ON_MAT = 0.045, 0.03
"""The puck's radius, and how near its centre must come to the mat's, in metres."""
PUCK = Prop(
    "puck", "cylinder", (RADIUS, 0.015), (0.95, 0.5, 0.1), 0.1, clearance=0.06, friction=0.3
)
MAT = Prop("mat", "cylinder", (0.07, 0.0005), (0.5, 0.2, 0.75), None, clearance=0.07, solid=False)
FINGERTIP = 0.012
_TOUCH = RADIUS + FINGERTIP
"""From the puck's centre to the middle of closed fingers that touch it."""


@dataclass
class Push(Task):
    axes: tuple[str, ...] = ("x", "y", "z")
    max_steps: int = 48

    props = (PUCK, MAT, *CUBES.values())
    name = "push_puck"
    instruction = "push the orange puck onto the purple mat"

    def wordings(self) -> list[str]:
        verbs = ("push", "slide", "shove")
        templates = [f"{verb} the {{a}} {to} the {{b}}" for verb in verbs for to in ("onto", "to")]
        a, b = ("orange puck", "puck", "orange disc"), ("purple mat", "mat", "purple circle")
        return paraphrases.asked(templates, a=a, b=b)

    def unseen_wordings(self) -> list[str]:
        return [
            "nudge the orange puck over to the purple mat",
            "sweep the orange cylinder into the violet zone",
            "the purple mat is where the orange puck belongs",
            "scoot the puck along until it covers the mat",
            "without lifting it, get the orange thing on the purple spot",
            "bump the orange puck towards the purple target",
        ]

    def layout(self, draws: Draws) -> Tensor:
        """The mat lies 12 to 18 cm from the puck, and no cube is in the way."""
        low, high = torch.tensor(self.region)
        puck = draws.between(*self.region)
        inwards = (low + high) / 2 - puck
        angle = torch.atan2(inwards[:, 1], inwards[:, 0]) + 1.2 * (draws.uniform() - 0.5)
        way = torch.stack([angle.cos(), angle.sin()], -1)
        lane = (0.12 + 0.06 * draws.uniform(1)) * way
        spots = puck[:, None] + torch.linspace(-0.25, 1, 6)[:, None] * lane[:, None]
        cubes = scatter(draws, self.props[2:], *self.region, pad(spots, (0, 1), value=0.035))
        ends = [pad(puck, (0, 1), value=PUCK.size[1]), pad(puck + lane, (0, 1), value=MAT.size[1])]
        upright = rotations.from_yaw(torch.zeros(len(draws), 2))
        return torch.cat([torch.cat([torch.stack(ends, 1), upright], -1), cubes], 1)

    def targets(self, world: World) -> Tensor:
        return world.positions(PUCK, MAT)

    def success(self, world: World) -> Tensor:
        """The puck lies flat in the middle of the mat, and has all but stopped."""
        puck, mat = self.targets(world).unbind(1)
        slow = world.velocity[:, world.index(PUCK), :3].norm(dim=-1) < 0.03
        flat = (puck[:, 2] - PUCK.size[1]).abs() < 0.003
        return ((puck - mat)[:, :2].norm(dim=-1) < ON_MAT) & flat & slow

    def expert(self, world: World) -> Tensor:
        puck, mat = self.targets(world)[..., :2].unbind(1)
        motion, pushing = towards(puck, mat, world.tool_position, _TOUCH)
        left = (mat - puck).norm(dim=-1, keepdim=True)
        return command(motion * (left > 0.6 * ON_MAT), torch.zeros_like(pushing[:, 0]))

    def still(self, draws: Draws) -> Still:
        """The hand anywhere, or behind the puck, which is anywhere on its way."""
        anywhere = super().still(draws)
        poses = anywhere.poses.clone()
        return Still(poses, *moments(anywhere, draws, poses[:, 0, :3], poses[:, 1, :3], _TOUCH))


def towards(puck: Tensor, mat: Tensor, tool: Tensor, touch: float) -> tuple[Tensor, Tensor]:
    """The motion [B, 3] that pushes `puck` [B, 2] to `mat`, and whether it pushes yet, [B, 1].

    `touch` is the distance from the puck's centre to closed fingers that touch it.
    """
    tool, height = tool[:, :2], tool[:, 2:]
    way, left = normalize(mat - puck, dim=-1), (mat - puck).norm(dim=-1, keepdim=True)
    lined_up = (normalize(puck - tool, dim=-1) * way).sum(-1, keepdim=True) > 0.8
    pushing = lined_up & (height < 0.03)
    gap = (puck - tool).norm(dim=-1, keepdim=True).clamp(max=touch + 0.012)
    push = puck - (gap - (0.4 * left).clamp(max=0.03)) * way - tool

    # Otherwise come down a funnel to behind the puck, and rise before going round it.
    behind = puck - (touch + 0.018) * way - tool
    above = (2.5 * (behind.norm(dim=-1, keepdim=True) - 0.012)).clamp(0, 0.06) * ~pushing
    behind = behind * torch.where((height < 0.045) & ~lined_up, 0.1, 1.0)
    return torch.cat([torch.where(pushing, push, behind), 0.018 + above - height], -1), pushing


def moments(
    anywhere: Still, draws: Draws, puck: Tensor, mat: Tensor, touch: float
) -> tuple[Tensor, Tensor]:
    """Move `puck` [B, 3], in place, part of the way. Returns the tool and the gripper's width."""
    roaming, lane = draws.uniform(1) < 0.25, pad((mat - puck)[:, :2], (0, 1))
    slip = pad(0.015 * draws.normal(2), (0, 1))
    puck += (1.6 * draws.uniform(1) - 0.5).clamp(min=0) * (lane + slip)
    tool = puck - (touch + 0.005) * normalize(lane, dim=-1) + nearby(draws)
    width = anywhere.gripper_width * (draws.uniform() < 0.3)
    return torch.where(roaming, anywhere.tool_position, tool), width
