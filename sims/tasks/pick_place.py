"""Put the named cube on the named plate, among three cubes and two plates."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from sims.draws import Draws
from sims.tasks import paraphrases
from sims.tasks.handling import HALF, carrying, put_on, released, resting
from sims.tasks.task import Prop, Still, Task, World

Color = Literal["red", "green", "blue"]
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
    cube: Color = "red"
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
        plates = ("plate", "dish", "disc")
        return paraphrases.put_on(self.cube, paraphrases.CUBE, self.plate, plates)

    def unseen_wordings(self) -> list[str]:
        return paraphrases.unseen_put_on(self.cube, self.plate, ("plate", "saucer", "tray"))

    def targets(self, world: World) -> Tensor:
        return world.positions(CUBES[self.cube], PLATES[self.plate])

    def success(self, world: World) -> Tensor:
        """The cube lies on the plate itself, at rest, and the gripper does not touch it."""
        cube, plate = CUBES[self.cube], PLATES[self.plate]
        if type(self).targets is PickPlace.targets:  # Then the whole suite can share the work.
            return world.once(_placed_on)[:, world.index(cube), world.index(plate)].clone()
        return _lies_on(*self.targets(world).unbind(1)) & released(world, cube)

    def expert(self, world: World) -> Tensor:
        return put_on(world, CUBES[self.cube], PLATES[self.plate], tolerance=0.02)

    def still(self, draws: Draws) -> Still:
        anywhere = super().still(draws)
        plate = anywhere.poses[:, self.props.index(PLATES[self.plate]), :3]
        seat = plate + torch.tensor([0, 0, PLATE_TOP / 2 + HALF])
        return carrying(anywhere, draws, self.props.index(CUBES[self.cube]), seat)


def _placed_on(world: World) -> Tensor:
    """bool [B, O, O]: success, were the first prop the task's cube and the second its plate."""
    let_go = world.once(resting) & ~world.touching
    return _lies_on(world.position[:, :, None], world.position[:, None]) & let_go[..., None]


def _lies_on(cube: Tensor, plate: Tensor) -> Tensor:
    apart = (cube[..., 0] - plate[..., 0]).hypot(cube[..., 1] - plate[..., 1])
    return (apart < PLATE_RADIUS - HALF) & ((cube[..., 2] - (PLATE_TOP + HALF)).abs() < 0.003)


def suite() -> list[Task]:
    """The default suite: each cube on each plate."""
    return [
        PickPlace(cube, plate) for cube in ("red", "green", "blue") for plate in ("yellow", "white")
    ]
