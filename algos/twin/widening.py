"""A demonstration, warped to another layout and followed in the twin.

Its path is pinned to the start, then to the object where the gripper closes, then to the target
where it opens. Between those, it shifts as it travels across, so that descents stay straight.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from algos.twin.recorded import RecordedEpisode, column
from sims import rotations
from sims.tasks.relations import Related
from sims.twin.camera_env import CameraModelEnv
from vla.data.episode import Source
from vla.data.start import Start
from vla.observation import Observation

_BEHIND, _EXACT = 0.02, 0.008
"""Metres off the path at which it waits: on the way, and before the gripper switches."""
_PATIENCE = 8


@dataclass(frozen=True)
class ToolPath:
    """For each of T steps."""

    places: Tensor
    """[T, 3]: where the tool is."""
    targets: Tensor
    """[T, 7]: the pose that it is sent to."""
    grips: Tensor
    """[T]."""


def warp(
    env: CameraModelEnv, demo: RecordedEpisode, task: Related, poses: Tensor, tool: Tensor
) -> ToolPath:
    """For the objects at `poses` [O, 7], and the tool beginning at `tool` [3]."""
    states = torch.tensor(demo.episode.states[: len(demo.episode)])
    commands = env.controller.widen(torch.tensor(demo.episode.actions, device=env.device)).cpu()
    places, facing = column(env, states, "tool_position"), column(env, states, "tool_quaternion")
    assert places is not None
    facing = env.at_home.cpu().expand(len(states), -1) if facing is None else facing
    closed, names = (commands[:, 6] < 0.5).tolist(), [prop.name for prop in task.props]
    # A regrasp is part of the reach: what counts is the last time that it closes.
    release = len(closed) - closed[::-1].index(True) if any(closed) else len(closed)
    grasp = max(
        (n for n in range(release) if closed[n] and not (n and closed[n - 1])), default=release - 1
    )

    shift, yaw = (tool - places[0]).repeat(len(places), 1), torch.zeros(len(places))
    travelled = places[:, :2].diff(dim=0, prepend=places[:1, :2]).norm(dim=-1).add(1e-4).cumsum(0)
    pins = ((0, grasp, task.moved), (grasp, min(release, len(places) - 1), task.other))
    for first, last, name in pins:
        if name and last > first:
            was, now = demo.poses[names.index(name)], poses[names.index(name)]
            turn = _turn(was, now) * ("rz" in task.axes)
            moved = now[:3] + rotations.rotate(rotations.from_yaw(turn), places[last] - was[:3])
            gone = travelled[first:] - travelled[first]
            share = (gone / gone[last - first]).clamp(max=1)
            shift[first:] = shift[first].clone().lerp(moved - places[last], share[:, None])
            yaw[first:] = yaw[first].clone().lerp(turn, share)
    ahead = torch.arange(1, len(places) + 1).clamp(max=len(places) - 1)
    turned = rotations.multiply(rotations.from_rotvec(commands[:, 3:6]), facing)
    turned = rotations.multiply(rotations.from_yaw(yaw[ahead]), turned)
    targets = torch.cat([places + commands[:, :3] + shift[ahead], turned], -1)
    return ToolPath(places + shift, targets, commands[:, 6])


def _turn(was: Tensor, now: Tensor) -> Tensor:
    """The yaw between two poses, within a quarter turn, since a gripper is the same both ways."""
    yaw = rotations.to_rotvec(rotations.multiply(now[3:], rotations.inverse(was[3:])))[2]
    return (yaw + torch.pi / 2) % torch.pi - torch.pi / 2


class PathFollower:
    """An actor that follows, from each start, a demonstration of its task that the seed picks."""

    chunk = history = 1
    source = Source.EXPERT
    together = False

    def __init__(self, env: CameraModelEnv, demos: Sequence[RecordedEpisode]) -> None:
        self._env, self._shown = env, demos
        self._paths: dict[int, ToolPath] = {}
        self._steps, self._waited = [0] * env.num_envs, [0] * env.num_envs

    def begin(self, rows: Tensor, starts: Sequence[Start]) -> None:
        env, world = self._env, self._env.reading.world
        poses = torch.cat([world.position, world.quaternion], -1).cpu()
        tools = world.tool_position.cpu()
        for row, start in zip(rows.tolist(), starts, strict=True):
            (task,) = (own for own in env.tasks if own.name == start.task)
            assert isinstance(task, Related)
            alike = [own for own in self._shown if own.start.task == start.task]
            demo = alike[start.seed // len(env.tasks) % len(alike)]
            self._paths[row] = warp(env, demo, task, poses[row], tools[row])
            self._steps[row] = self._waited[row] = 0

    def due(self) -> Tensor:
        return torch.zeros(self._env.num_envs, dtype=torch.bool)

    def decide(self, rows: Tensor, observation: Observation) -> None:
        """It needs no observation."""

    def take(self, count: int) -> Tensor:
        world = self._env.reading.world
        tools, wanted = world.tool_position.cpu(), torch.zeros(self._env.num_envs, 8)
        wanted[:, 3] = 1
        for row, path in self._paths.items():
            step = min(self._steps[row], len(path.grips) - 1)
            switches = step > 0 and (path.grips[step] < 0.5) != (path.grips[step - 1] < 0.5)
            off = (path.places[step] - tools[row]).norm() > (_EXACT if switches else _BEHIND)
            if step and off and self._waited[row] < _PATIENCE:
                turn, grip = path.targets[step - 1, 3:], path.grips[step - 1, None]
                wanted[row] = torch.cat([path.places[step], turn, grip])
                self._waited[row] += 1
            else:
                wanted[row] = torch.cat([path.targets[step], path.grips[step, None]])
                self._steps[row], self._waited[row] = step + 1, 0
        wanted = wanted.to(self._env.device)
        turn = rotations.multiply(wanted[:, 3:7], rotations.inverse(world.tool_quaternion))
        motion = [wanted[:, :3] - world.tool_position, rotations.to_rotvec(turn), wanted[:, 7:]]
        return self._env.controller.narrow(torch.cat(motion, -1))[:, None]
