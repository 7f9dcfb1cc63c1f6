"""Put the named cube on the named plate, among three cubes and two plates."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from sims.draws import Draws
from sims.tasks.task import Prop, Still, Task, World
from sims.tasks.wordings import put_on

HALF = 0.02
"""Half a cube's side, in metres."""
PLATE_RADIUS, PLATE_TOP = 0.06, 0.01

CUBES = {
    color: Prop(f"{color}_cube", "box", (HALF, HALF, HALF), rgb, mass=0.05, clearance=0.045)
    for color, rgb in {
        "red": (0.85, 0.12, 0.1),
        "green": (0.1, 0.68, 0.2),
        "blue": (0.12, 0.28, 0.9),
    }.items()
}
PLATES = {
    color: Prop(
        f"{color}_plate", "cylinder", (PLATE_RADIUS, PLATE_TOP / 2), rgb, mass=None, clearance=0.065
    )
    for color, rgb in {"yellow": (0.95, 0.8, 0.12), "white": (0.97, 0.97, 0.97)}.items()
}


@dataclass
class PickPlace(Task):
    cube: Literal["red", "green", "blue"] = "red"
    plate: Literal["yellow", "white"] = "yellow"
    axes: tuple[str, ...] = ("x", "y", "z")
    """The fingers square a cube up as they close, so the hand need not turn."""
    max_steps: int = 48

    props = (*CUBES.values(), *PLATES.values())

    @property
    def name(self) -> str:
        return f"{self.cube}_cube_on_{self.plate}_plate"

    @property
    def instruction(self) -> str:
        return f"put the {self.cube} cube on the {self.plate} plate"

    def wordings(self) -> list[str]:
        return put_on(self.cube, ("cube", "block", "box"), self.plate, ("plate", "dish", "disc"))

    def targets(self, world: World) -> Tensor:
        cube, plate = world.index(CUBES[self.cube]), world.index(PLATES[self.plate])
        return torch.stack([world.position[:, cube], world.position[:, plate]], 1)

    def success(self, world: World) -> Tensor:
        """The cube lies on the plate itself, at rest, and the gripper does not touch it."""
        index = world.index(CUBES[self.cube])
        cube, plate = self.targets(world).unbind(1)
        linear, angular = world.velocity[:, index].unflatten(-1, (2, 3)).norm(dim=-1).unbind(-1)
        inside = (cube - plate)[:, :2].norm(dim=-1) < PLATE_RADIUS - HALF
        lying = (cube[:, 2] - (PLATE_TOP + HALF)).abs() < 0.003
        return inside & lying & (linear < 0.01) & (angular < 0.2) & ~world.touching[:, index]

    def expert(self, world: World) -> Tensor:
        cube, plate = self.targets(world).unbind(1)
        tool, width = world.tool_position, world.gripper_width
        off_cube = (cube - tool)[:, :2].norm(dim=-1)
        off_plate = (plate - cube)[:, :2].norm(dim=-1)
        touching = world.touching[:, world.index(CUBES[self.cube])]
        around = (off_cube < 0.012 + 0.012 * touching) & ((cube - tool)[:, 2].abs() < 0.012)
        held = around & touching & (width < 3 * HALF)
        placed = (off_plate < 0.02) & (cube[:, 2] < PLATE_TOP + HALF + 0.008)

        # Both moves come down a funnel: the further from the goal, the higher the hand stays.
        reach = cube - tool
        reach[:, 2] += (2.5 * (off_cube - 0.008)).clamp(0, 0.08)
        reach[:, 2] += 0.06 * ((width < 3.2 * HALF) & ~around)  # Open before coming down.
        carry = plate - cube
        carry[:, 2] += PLATE_TOP / 2 + HALF + (2.5 * (off_plate - 0.012)).clamp(0, 0.07)
        too_low = (cube[:, 2] < 2.5 * HALF) & (off_plate > 0.03)
        carry[:, :2] *= torch.where(too_low, 0.1, 1.0)[:, None]

        motion = torch.where(held[:, None], carry, reach) * ~placed[:, None]
        opening = (placed | ~around).float()
        return torch.cat([motion, torch.zeros_like(motion), opening[:, None]], -1)

    def still(self, draws: Draws) -> Still:
        """The hand anywhere, or near the cube, or carrying it, or letting it go over the plate."""
        anywhere = super().still(draws)
        poses = anywhere.poses.clone()
        index = self.props.index(CUBES[self.cube])
        cube, plate = poses[:, index, :3], poses[:, self.props.index(PLATES[self.plate]), :3]
        phase = draws.uniform(1)
        roaming, reaching, carrying = phase < 0.2, phase < 0.6, phase < 0.8

        # The hand's offset from what it works on: mostly small, where precision counts.
        near = draws.normal(3) * 0.06 * draws.uniform(1)
        near[:, 2] = 1.5 * near[:, 2].abs() - 0.006
        seat = plate + torch.tensor([0, 0, PLATE_TOP / 2 + HALF])
        low = anywhere.tool_position * torch.tensor([1, 1, 0.6])
        tool = torch.where(reaching, cube + near, torch.where(carrying, low, seat + near))
        tool = torch.where(roaming, anywhere.tool_position, tool)

        gripped = ~reaching & (carrying | (draws.uniform(1) < 0.7))
        in_hand = tool + draws.between((-0.018, -0.002, -0.018), (0.018, 0.002, 0.008))
        in_hand[:, 2].clamp_(min=HALF)
        dropped = seat + draws.between((-0.04, -0.04, 0.0), (0.04, 0.04, 0.0))
        poses[:, index, :3] = torch.where(reaching, cube, torch.where(gripped, in_hand, dropped))
        squared = gripped & (draws.uniform(1) < 0.8)
        poses[:, index, 3:] = torch.where(squared, torch.eye(4)[0], poses[:, index, 3:])
        grip = torch.where(squared[:, 0], 2 * HALF, (2.2 + 1.8 * draws.uniform()) * HALF)
        return Still(poses, tool, torch.where(gripped[:, 0], grip, anywhere.gripper_width))


def suite() -> list[Task]:
    """The default suite: each cube on each plate."""
    return [
        PickPlace(cube, plate) for cube in ("red", "green", "blue") for plate in ("yellow", "white")
    ]
