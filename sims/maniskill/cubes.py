"""Scripts for PickCube-v1 and PushCube-v1 with the Panda: experts, and stills for grounding."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sims import ik, rotations
from sims.draws import Draws

_HALF = 0.02
"""Half a cube's side, in metres."""
_OPEN = 0.08
_PADS = {"panda": (0.018, 0.002), "panda_wristcam": (0.002, 0.018)}
"""For each robot, how far along x and y a held cube may be from the tool. Fingers close on one."""
_MODES = ("pd_ee_delta_pos", "pd_ee_delta_pose")


@dataclass(frozen=True)
class CubeState:
    """Places [B, 3] in ManiSkill's world, whose axes are those of the Panda's base."""

    tool: Tensor
    cube: Tensor
    goal: Tensor
    width: Tensor
    """[B]: metres between the fingers."""


class CubeScript(ABC):
    actors: tuple[str, str]
    """What the task calls its cube and its goal."""
    shows_goal: bool
    """Whether the policy's cameras can see the goal."""

    def __init__(self, robot: str) -> None:
        self._pads = _PADS[robot]

    @abstractmethod
    def expert(self, world: CubeState) -> tuple[Tensor, Tensor]:
        """The wanted motion [B, 3], and where to open the gripper. It has no memory."""

    @abstractmethod
    def still(self, start: CubeState, draws: Draws) -> tuple[CubeState, Tensor]:
        """A moment that might follow `start`, and where the cube has been squared up [B]."""

    def read(self, task: Any) -> CubeState:
        cube, goal = (getattr(task, name).pose.p for name in self.actors)
        return CubeState(task.agent.tcp_pose.p, cube, goal, task.agent.robot.qpos[:, -2:].sum(1))

    def pose(self, task: Any, draws: Draws) -> None:
        """Turn the start of each env into a still."""
        start = self.read(task)
        on_cpu = CubeState(*(part.cpu() for part in vars(start).values()))
        world, squared = self.still(on_cpu, draws)
        cube, device = getattr(task, self.actors[0]), start.cube.device
        askew = rotations.from_yaw(0.1 * draws.normal()).to(device)
        turn = torch.where(squared.to(device)[:, None], askew, cube.pose.q)
        cube.set_pose(type(cube.pose).create_from_pq(world.cube.to(device), turn))
        tilt = rotations.from_rotvec(0.03 * draws.normal(3)).to(device)
        hand = rotations.multiply(tilt, task.agent.tcp_pose.q)
        _reach(task, world.tool.to(device), hand, world.width.to(device))


class PickCubeScript(CubeScript):
    actors, shows_goal = ("cube", "goal_site"), False

    def expert(self, world: CubeState) -> tuple[Tensor, Tensor]:
        reach = world.cube - world.tool
        off = reach[:, :2].norm(dim=-1)
        closed = world.width < 3.1 * _HALF
        around = (off < 0.012 + 0.012 * closed) & (reach[:, 2].abs() < 0.012 + 0.008 * closed)
        held = around & closed & (world.width > 1.5 * _HALF)
        # It comes down a funnel: the further from the cube, the higher the hand stays.
        reach[:, 2] += (1.5 * (off - 0.01)).clamp(0, 0.05)
        reach[:, 2] += 0.05 * (closed & ~around)  # Open before coming down.
        return torch.where(held[:, None], world.goal - world.cube, reach), ~around

    def still(self, start: CubeState, draws: Draws) -> tuple[CubeState, Tensor]:
        """The hand anywhere, or near the cube, or carrying it somewhere on the way to the goal."""
        phase = draws.uniform(1)
        roaming, carrying = phase < 0.2, phase > 0.6
        way = torch.lerp(start.cube, start.goal, (1.3 * draws.uniform(1)).clamp(max=1))
        carried = way + 0.02 * draws.normal(3)
        carried[:, 2].clamp_(min=_HALF)
        x, y = self._pads
        in_hand = draws.between((-x, -y, -0.012), (x, y, 0.018))
        tool = torch.where(carrying, carried + in_hand, start.cube + _near(draws))
        tool = torch.where(roaming, draws.between((-0.15, -0.15, 0.02), (0.15, 0.15, 0.35)), tool)
        squared = carrying[:, 0] & (draws.uniform() < 0.8)
        grip = torch.where(squared, 1.85 * _HALF, (2 + 0.8 * draws.uniform()) * _HALF)
        width = torch.where(carrying[:, 0], grip, _any_width(draws))
        cube = torch.where(carrying, carried, start.cube)
        return CubeState(tool, cube, start.goal, width), squared


class PushCubeScript(CubeScript):
    actors, shows_goal = ("obj", "goal_region"), True

    def expert(self, world: CubeState) -> tuple[Tensor, Tensor]:
        ahead = (world.goal - world.cube) * world.cube.new_tensor([1, 1, 0])
        heading = torch.nn.functional.normalize(ahead, dim=-1)
        gap = world.cube - world.tool
        behind = (gap * heading).sum(-1)
        aside = (gap - behind[:, None] * heading)[:, :2].norm(dim=-1)
        lined_up = (behind > _HALF) & (aside < 0.015) & (gap[:, 2].abs() < 0.015)
        reach = gap - 2.5 * _HALF * heading
        off = reach[:, :2].norm(dim=-1)
        reach[:, 2] += (2 * (off - 0.015)).clamp(0, 0.06)
        push = gap + 0.02 * heading
        return torch.where(lined_up[:, None], push, reach), torch.zeros_like(lined_up)

    def still(self, start: CubeState, draws: Draws) -> tuple[CubeState, Tensor]:
        """The hand anywhere, or behind the cube, which may have been pushed some of the way."""
        pushed = draws.uniform(1) < 0.5
        cube = start.cube + pushed * draws.between((-0.02, -0.04, 0.0), (0.13, 0.04, 0.0))
        tool = cube + torch.tensor([-2 * _HALF, 0, 0]) + _near(draws)
        anywhere = draws.between((-0.2, -0.15, 0.02), (0.2, 0.15, 0.25))
        tool = torch.where(draws.uniform(1) < 0.25, anywhere, tool)
        width = _any_width(draws) * (draws.uniform() < 0.4)
        return CubeState(tool, cube, start.goal, width), pushed[:, 0]


def script_for(name: str, task: Any) -> CubeScript | None:
    """The script of the task `name`, if it has one for this robot and control mode."""
    scripts: dict[str, Any] = {"PickCube-v1": PickCubeScript, "PushCube-v1": PushCubeScript}
    if name in scripts and task.robot_uids in _PADS and task.control_mode in _MODES:
        return scripts[name](task.robot_uids)
    return None


def _near(draws: Draws) -> Tensor:
    """The hand's offset from what it works on: mostly small, where precision counts."""
    near = 0.06 * draws.normal(3) * draws.uniform(1)
    near[:, 2] = 1.5 * near[:, 2].abs() - 0.008
    return near


def _any_width(draws: Draws) -> Tensor:
    return _OPEN * (1.8 * draws.uniform() - 0.2).clamp(0, 1)


def _reach(task: Any, position: Tensor, quaternion: Tensor, width: Tensor) -> None:
    """Put the Panda's tool there, without physics. Joint i turns link i about its own z axis."""
    robot, scene = task.agent.robot, task.scene
    for _ in range(4):
        tool = task.agent.tcp_pose
        links = [robot.links_map[f"panda_link{i}"].pose.raw_pose for i in range(1, 8)]
        anchors, turns = torch.stack(links, 1).split([3, 4], -1)
        up = rotations.multiply(turns, turns.new_tensor([0, 0, 0, 1]))
        axes = rotations.multiply(up, rotations.inverse(turns))[..., 1:]
        turn = rotations.to_rotvec(rotations.multiply(quaternion, rotations.inverse(tool.q)))
        twist, joints = torch.cat([position - tool.p, turn], -1), robot.qpos[:, :7]
        joints = joints + ik.solve(ik.jacobian(tool.p, anchors, axes), twist, 0 * joints)
        robot.set_qpos(torch.cat([joints, width[:, None].expand(-1, 2) / 2], -1))
        if scene.gpu_sim_enabled:
            scene._gpu_apply_all()
            scene.px.gpu_update_articulation_kinematics()
            scene._gpu_fetch_all()
