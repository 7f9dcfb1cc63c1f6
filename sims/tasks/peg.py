"""Put a square peg into a square hole that is a millimetre wider. Both stand at any angle."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sims import rotations
from sims.draws import Draws
from sims.tasks import paraphrases
from sims.tasks.handling import command, grasp
from sims.tasks.task import AXES, Part, Prop, Still, Task, World

SIDE, LENGTH, GAP, DEPTH = 0.024, 0.08, 0.0005, 0.03
"""The peg's side and length, the gap on each of its sides, and the hole's depth, in metres."""
_OUTER, _FLOOR = 0.035, 0.003
_THICK = (_OUTER - SIDE / 2 - GAP) / 2
_WALL, _UP = _OUTER - _THICK, _FLOOR + DEPTH / 2
PEG = Prop("peg", "box", (SIDE / 2, SIDE / 2, LENGTH / 2), (0.85, 0.12, 0.1), 0.05, clearance=0.06)
SOCKET = Prop(
    "socket",
    "box",
    (_OUTER, _OUTER, _FLOOR),
    (0.12, 0.28, 0.9),
    mass=None,
    clearance=0.07,
    parts=(
        *(Part("box", (_THICK, _OUTER, DEPTH / 2), (x, 0.0, _UP)) for x in (-_WALL, _WALL)),
        *(Part("box", (_OUTER, _THICK, DEPTH / 2), (0.0, y, _UP)) for y in (-_WALL, _WALL)),
    ),
)
_HOLD = 0.02
"""How far above its centre the peg is held."""


@dataclass
class InsertPeg(Task):
    axes: tuple[str, ...] = AXES
    max_steps: int = 80

    props = (PEG, SOCKET)
    name = "insert_peg"
    instruction = "insert the peg into the hole"

    def wordings(self) -> list[str]:
        templates = [f"{verb} the {{a}} into the {{b}}" for verb in ("insert", "put", "fit")]
        return paraphrases.asked(templates, a=("peg", "red peg", "pin"), b=("hole", "blue socket"))

    def unseen_wordings(self) -> list[str]:
        return [
            "plug the peg into the socket",
            "seat the red rod in its slot",
            "the hole is where the peg belongs",
            "slot the post down the blue opening",
        ]

    def targets(self, world: World) -> Tensor:
        """The peg's centre, and the mouth of the hole."""
        peg, floor = world.positions(*self.props).unbind(1)
        return torch.stack([peg, torch.cat([floor[:, :2], floor[:, 2:] + _FLOOR + DEPTH], -1)], 1)

    def success(self, world: World) -> Tensor:
        """The peg stands in the hole, within 2 mm of its floor."""
        peg, mouth = self.targets(world).unbind(1)
        upright = rotations.axis(world.quaternion[:, world.index(PEG)], 2)[:, 2].abs() > 0.99
        down = peg[:, 2] - LENGTH / 2 < mouth[:, 2] - DEPTH + 0.002
        return upright & down & ((peg - mouth)[:, :2].norm(dim=-1) < SIDE / 4)

    def expert(self, world: World) -> Tensor:
        peg, mouth = self.targets(world).unbind(1)
        own, socket = (world.quaternion[:, world.index(prop)] for prop in self.props)
        along = rotations.axis(own, 2)
        grip = grasp(world, PEG, peg + _HOLD * along, half=SIDE / 2)
        square_up = _squaring(world.tool_quaternion, own, upwards=-1)
        askew = square_up.norm(dim=-1) > 0.15
        reach = grip.reach.clone()
        reach[:, 2] += 0.04 * (askew & ~grip.around)

        # The tip hovers over the mouth until the peg is lined up, and then goes down.
        line_up, carry = _squaring(own, socket, upwards=1), mouth - (peg - LENGTH / 2 * along)
        off, depth = carry[:, :2].norm(dim=-1), carry[:, 2].clone()
        error = off + SIDE * line_up.norm(dim=-1)
        going_in = (error < 2 * GAP) | ((depth > 0.002) & (off < 0.004))
        carry[:, 2] = torch.where(going_in, -0.012, depth + 0.002 + error.clamp(max=0.03))
        carry[:, :2] *= torch.where((depth > 0) & ~going_in, 0.1, 1.0)[:, None]

        held = grip.held[:, None]
        motion, turn = torch.where(held, carry, reach), torch.where(held, line_up, square_up)
        return command(motion, ~grip.around, turn)

    def headings(self, world: World) -> Tensor:
        objects = world.quaternion[:, [world.index(prop) for prop in self.props]]
        return 4 * (_yaw(objects) - _yaw(world.tool_quaternion)[:, None])

    def still(self, draws: Draws) -> Still:
        """The hand anywhere, or near the peg, or holding it: anywhere, or over the hole."""
        anywhere, phase = super().still(draws), draws.uniform(1)
        roaming, holding, carrying = phase < 0.12, phase > 0.47, (phase > 0.47) & (phase < 0.58)
        poses = anywhere.poses.clone()
        # How nearly the hand is lined up. Precision counts most where it nearly is.
        off = torch.where(holding, 0.02, 0.1) ** draws.uniform(1)
        near = 0.05 * off * draws.normal(3)
        sunk = (draws.uniform() < 0.15) & (off[:, 0] < 0.06)
        above = near[:, 2].abs() + 0.1 * draws.uniform() ** 2 * ~holding[:, 0]
        near[:, 2] = torch.where(sunk, -DEPTH * draws.uniform(), above)

        square = _yaw(torch.where(holding, poses[:, 1, 3:], poses[:, 0, 3:]))
        yaw = _quarter(square) + 0.6 * off[:, 0].sqrt() * draws.normal()
        yaw = torch.where((roaming | carrying)[:, 0], 1.1 * (2 * draws.uniform() - 1), yaw)
        tilt = rotations.from_rotvec(0.03 * draws.normal(3))
        turn = rotations.multiply(tilt, rotations.from_yaw(yaw))
        grip = torch.tensor([0, 0, _HOLD]) + torch.tensor([0.004, 0.0003, 0.005]) * draws.normal(3)
        tip = poses[:, 1, :3] + near + torch.tensor([0, 0, _FLOOR + DEPTH])
        tip = torch.where(carrying, anywhere.tool_position * torch.tensor([1, 1, 0.3]), tip)
        in_hand = tip + rotations.rotate(turn, torch.tensor([0, 0, LENGTH / 2]))
        poses[:, 0] = torch.where(holding, torch.cat([in_hand, turn], -1), poses[:, 0])
        tool = poses[:, 0, :3] + rotations.rotate(turn, grip) + near * ~holding
        squeezed = SIDE - 0.005 * draws.uniform()  # The fingers sink into what they hold.
        width = torch.where(holding[:, 0], squeezed, anywhere.gripper_width)
        tool = torch.where(roaming, anywhere.tool_position, tool)
        slipped = rotations.from_rotvec(0.03 * draws.normal(3) * torch.eye(3)[1])
        return Still(poses, tool, width, rotations.to_rotvec(rotations.multiply(turn, slipped)))


def _yaw(quaternion: Tensor) -> Tensor:
    x, y, _ = rotations.axis(quaternion, 0).unbind(-1)
    return torch.atan2(y, x)


def _quarter(angle: Tensor) -> Tensor:
    """The angle nearest to zero that is the same for a square."""
    return (angle + torch.pi / 4) % (torch.pi / 2) - torch.pi / 4


def _squaring(moving: Tensor, square: Tensor, upwards: int) -> Tensor:
    """The least turn [B, 3] that makes `moving` vertical, with its sides along `square`'s."""
    (ax, ay, _), (bx, by, _) = (rotations.axis(q, 0).unbind(-1) for q in (moving, square))
    angle = torch.atan2(ax * by - ay * bx, ax * bx + ay * by)
    x, y, _ = (upwards * rotations.axis(moving, 2)).unbind(-1)
    return torch.stack([y, -x, _quarter(angle)], -1)
