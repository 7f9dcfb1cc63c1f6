"""Lift a cube, and stack one on another, in the scene of the default suite."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sims.draws import Draws
from sims.tasks import paraphrases
from sims.tasks.handling import HALF, carrying, command, grasp, put_on, released
from sims.tasks.pick_place import CUBES, Color, PickPlace
from sims.tasks.task import Still, Task, World
from vla.errors import HoneError

LIFTED = 0.12
"""The height (m) that a cube's centre must pass."""


@dataclass
class Lift(Task):
    cube: Color = "blue"
    axes: tuple[str, ...] = ("x", "y", "z")
    max_steps: int = 48

    props = PickPlace.props

    @property
    def name(self) -> str:
        return f"lift_{self.cube}_cube"

    @property
    def instruction(self) -> str:
        return f"lift the {self.cube} cube"

    def wordings(self) -> list[str]:
        templates = (
            "lift the {a}",
            "pick up the {a}",
            "raise the {a} off the table",
            "grab the {a} and hold it up",
            "take the {a} into the air",
        )
        return paraphrases.asked(templates, a=paraphrases.named(self.cube, paraphrases.CUBE))

    def unseen_wordings(self) -> list[str]:
        templates = (
            "hoist the {}",
            "elevate the {}",
            "the {} should be up high",
            "snatch the {} up",
        )
        return [t.format(f"{self.cube} {noun}") for noun in ("cube", "brick") for t in templates]

    def targets(self, world: World) -> Tensor:
        """The cube twice, since it is to go onto nothing else."""
        return world.position[:, world.index(CUBES[self.cube]), None].expand(-1, 2, -1)

    def success(self, world: World) -> Tensor:
        """The cube is up, and in the hand."""
        index = world.index(CUBES[self.cube])
        return (world.position[:, index, 2] > LIFTED) & world.touching[:, index]

    def expert(self, world: World) -> Tensor:
        grip = grasp(world, CUBES[self.cube])
        up = torch.zeros_like(grip.reach)
        up[:, 2] = 0.04
        return command(torch.where(grip.held[:, None], up, grip.reach), ~grip.around)

    def still(self, draws: Draws) -> Still:
        anywhere, index = super().still(draws), PickPlace.props.index(CUBES[self.cube])
        return carrying(anywhere, draws, index, anywhere.poses[:, index, :3])


@dataclass
class LiftHeavy(Lift):
    """The cubes weigh 500 g, which a weak grasp drops and a soft arm sags under."""

    max_steps: int = 200

    props = tuple(replace(prop, mass=0.5) if prop.mass else prop for prop in PickPlace.props)


@dataclass
class Stack(Task):
    cube: Color = "red"
    onto: Color = "green"
    axes: tuple[str, ...] = ("x", "y", "z")
    max_steps: int = 48

    props = PickPlace.props

    def __post_init__(self) -> None:
        if self.cube == self.onto:
            raise HoneError(f"The {self.cube} cube cannot go onto itself. Change cube or onto.")

    @property
    def name(self) -> str:
        return f"stack_{self.cube}_on_{self.onto}"

    @property
    def instruction(self) -> str:
        return f"stack the {self.cube} cube on the {self.onto} cube"

    def wordings(self) -> list[str]:
        templates = ("stack the {a} on the {b}", "pile the {a} on top of the {b}")
        a, b = (
            [f"{color} {noun}" for noun in paraphrases.CUBE] for color in (self.cube, self.onto)
        )
        plain = paraphrases.put_on(self.cube, paraphrases.CUBE, self.onto, paraphrases.CUBE)
        return paraphrases.asked(templates, a=a, b=b) + plain

    def unseen_wordings(self) -> list[str]:
        return paraphrases.unseen_put_on(self.cube, self.onto, ("cube", "brick", "block"))

    def targets(self, world: World) -> Tensor:
        return world.positions(CUBES[self.cube], CUBES[self.onto])

    def success(self, world: World) -> Tensor:
        """The cube lies on the other, which is on the table. It is at rest, and let go."""
        upper, lower = self.targets(world).unbind(1)
        over = (upper - lower)[:, :2].norm(dim=-1) < HALF
        lying = (upper[:, 2] - 3 * HALF).abs() < 0.003
        return over & lying & released(world, CUBES[self.cube])

    def expert(self, world: World) -> Tensor:
        return put_on(world, CUBES[self.cube], CUBES[self.onto], tolerance=0.012)

    def still(self, draws: Draws) -> Still:
        anywhere = super().still(draws)
        lower = anywhere.poses[:, self.props.index(CUBES[self.onto]), :3]
        seat = lower + torch.tensor([0, 0, 2 * HALF])
        return carrying(anywhere, draws, self.props.index(CUBES[self.cube]), seat)
