"""Pull a drawer open by its knob."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from sims import rotations
from sims.draws import Draws
from sims.tasks import paraphrases
from sims.tasks.handling import command, grasp, nearby
from sims.tasks.pick_place import CUBES
from sims.tasks.task import Part, Prop, Slide, Still, Task, World, scatter

OPEN = 0.07
"""How far (m) the drawer must be out."""
_KNOB, _WOOD = 0.014, (0.85, 0.72, 0.52)
_SLIDE = Slide("cabinet", shut=(0.1, 0.0, 0.027), travel=0.09)
CABINET = Prop(
    "cabinet",
    "box",
    (0.055, 0.06, 0.003),
    (0.2, 0.3, 0.32),
    mass=None,
    clearance=0.085,
    parts=(
        Part("box", (0.055, 0.06, 0.003), (0.0, 0.0, 0.052)),
        Part("box", (0.003, 0.06, 0.023), (-0.052, 0.0, 0.026)),
        *(Part("box", (0.055, 0.003, 0.023), (0.0, y, 0.026)) for y in (-0.057, 0.057)),
    ),
)
DRAWER = Prop(
    "drawer",
    "cylinder",  # The knob. The rest lies behind it.
    (_KNOB, 0.014),
    (0.9, 0.1, 0.7),
    mass=0.25,
    clearance=0.06,
    parts=(
        Part("box", (0.018, 0.004, 0.004), (-0.02, 0.0, 0.0), _WOOD),
        Part("box", (0.003, 0.056, 0.024), (-0.041, 0.0, 0.0), _WOOD),
        Part("box", (0.05, 0.05, 0.002), (-0.094, 0.0, -0.02), _WOOD),
        *(Part("box", (0.05, 0.002, 0.018), (-0.094, y, 0.0), _WOOD) for y in (-0.05, 0.05)),
    ),
    slides=_SLIDE,
)


@dataclass
class OpenDrawer(Task):
    axes: tuple[str, ...] = ("x", "y", "z")
    max_steps: int = 48

    props = (DRAWER, CABINET, *CUBES.values())
    name = "open_drawer"
    instruction = "open the drawer"

    def wordings(self) -> list[str]:
        templates = (
            "open the {a}",
            "pull the {a} open",
            "pull out the {a}",
            "slide the {a} out by its knob",
            "grab the pink handle and open the {a}",
        )
        return paraphrases.asked(templates, a=("drawer", "wooden drawer", "drawer of the cabinet"))

    def unseen_wordings(self) -> list[str]:
        return [
            "tug the drawer towards the camera",
            "the drawer should not be shut",
            "show me what is inside the drawer",
            "draw the compartment out of the cupboard",
            "yank the knob until the drawer is extended",
            "make sure the drawer ends up wide open",
        ]

    def layout(self, draws: Draws) -> Tensor:
        """The cabinet stands on the robot's side, and faces away from it, within 0.4 rad."""
        (x0, y0), (_, y1) = self.region
        place = pad(draws.between((x0 - 0.02, y0), (x0 + 0.08, y1)), (0, 1), value=CABINET.size[2])
        facing = rotations.from_yaw(0.8 * (draws.uniform() - 0.5))
        knob = place + rotations.rotate(facing, torch.tensor(_SLIDE.shut))
        ahead = torch.linspace(-0.02, 0.18, 6)[:, None] * rotations.axis(facing, 0)[:, None]
        lane = pad((place[:, None] + ahead)[..., :2], (0, 1), value=0.055)
        own = torch.stack([torch.cat([spot, facing], -1) for spot in (knob, place)], 1)
        return torch.cat([own, scatter(draws, self.props[2:], *self.region, lane)], 1)

    def targets(self, world: World) -> Tensor:
        """The knob, and the middle of the cabinet's top."""
        knob, floor = world.positions(DRAWER, CABINET).unbind(1)
        top = torch.cat([floor[:, :2], floor[:, 2:] + 0.055], -1)
        return torch.stack([knob, top], 1)

    def success(self, world: World) -> Tensor:
        knob, top = self.targets(world).unbind(1)
        return (knob - top)[:, :2].norm(dim=-1) - _SLIDE.shut[0] > OPEN

    def expert(self, world: World) -> Tensor:
        grip = grasp(world, DRAWER, half=_KNOB)
        pull = grip.reach / 2 + 0.03 * rotations.axis(world.quaternion[:, world.index(CABINET)], 0)
        return command(torch.where(grip.held[:, None], pull, grip.reach), ~grip.around)

    def still(self, draws: Draws) -> Still:
        """The hand anywhere, or near the knob, or on it, with the drawer shut or part way out."""
        anywhere = super().still(draws)
        poses, phase = anywhere.poses.clone(), draws.uniform(1)
        out = _SLIDE.travel * (2 * draws.uniform(1) - 1).clamp(min=0)
        poses[:, 0, :3] += out * rotations.axis(poses[:, 1, 3:], 0)
        tool = poses[:, 0, :3] + nearby(draws) * torch.where(phase < 0.75, 1.0, 0.2)
        width = torch.where(phase[:, 0] < 0.75, anywhere.gripper_width, 2 * _KNOB)
        return Still(poses, torch.where(phase < 0.25, anywhere.tool_position, tool), width)
