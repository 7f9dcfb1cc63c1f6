"""A robot's episodes as starts in its twin. The objects are found in their first frames."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from algos.evaluation import plain
from algos.supervised.demonstrations import from_store
from algos.tracking import progress
from sims import rotations
from sims.tasks.relations import Related
from sims.twin.camera_env import CameraModelEnv
from sims.twin.env import TwinConfig
from vla.data.episode import Episode
from vla.data.reading import Reading
from vla.data.start import Start
from vla.errors import HoneError, suggest

_BATCH, _MARGIN = 64, 0.04
_SEARCH_STDS = (0.012, 0.006, 0.003, 0.0015)
"""Scale of the random search over object positions in each round, in metres."""
_AWAY = 5.0


@dataclass(frozen=True)
class RecordedEpisode:
    episode: Episode
    start: Start
    """In the twin, with the arm and the objects as they were. It runs on past a success."""
    poses: Tensor
    """[O, 7]."""


def read_recorded(
    src: str,
    sim: TwinConfig,
    reading: Reading,
    threads: int,
    most: int | None = None,
    *,
    failures: bool,
) -> list[RecordedEpisode]:
    """The first `most` episodes of a dataset. Their own starts, if they have any, are not read."""
    with replace(sim, num_envs=_BATCH, randomize=False).build(threads) as env:
        if "tool_position" not in sim.state:
            raise HoneError("That needs tool_position among the robot's state, and in sim.state.")
        episodes = [*islice(from_store(src, env.spec, reading, failures=failures, sim=sim), most)]
        tasks = [_task_of(episode, env) for episode in episodes]
        if any(not len(own.frame_steps) or own.frame_steps[0] for own in episodes):
            raise HoneError(
                f"The objects are found in each episode's first frames, and {src} lacks some."
            )
        found = []
        with progress.bar("finding the objects", len(episodes), 0) as advance:
            for number, (episode, task) in enumerate(zip(episodes, tasks, strict=True)):
                arm = _arm(env, episode)
                poses = _PoseEstimator(env, episode, task, arm).find()
                snapshot = tuple(torch.cat([arm, poses.flatten()]).tolist())
                start = Start(task.name, number, snapshot=snapshot, run_on=True)
                found.append(RecordedEpisode(replace(episode, start=None), start, poses))
                advance(number + 1, "")
    return found


def column(env: CameraModelEnv, states: Tensor, name: str) -> Tensor | None:
    """That field of `states` [..., S], if the robot reports it."""
    known = any(field.name == name for field in env.spec.state)
    return states[..., env.spec.state_columns([name], "sim.state")] if known else None


def _task_of(episode: Episode, env: CameraModelEnv) -> Related:
    for task in env.tasks:
        if plain(episode.full_instruction) in map(plain, task.wordings()):
            assert isinstance(task, Related)
            return task
    offer = suggest(episode.full_instruction, [task.instruction for task in env.tasks])
    raise HoneError(
        f"No task of the twin has the instruction {episode.full_instruction!r}. {offer} Give those "
        "words as a task's instruction in twin.yaml."
    )


def _arm(env: CameraModelEnv, episode: Episode) -> Tensor:
    """The joints and the gripper's width with which it began."""
    state = torch.tensor(episode.states[0], device=env.device).expand(env.num_envs, -1)
    joints, turned = column(env, state, "joint_positions"), column(env, state, "tool_quaternion")
    if joints is None:
        if turned is not None:
            turned = rotations.to_rotvec(rotations.multiply(turned, rotations.inverse(env.at_home)))
        position = column(env, state, "tool_position")
        assert position is not None
        joints = env.reaching(position, turned)
    width = column(env, state, "gripper_width")
    widest = env.physics.max_width
    opening = widest if width is None else min(float(width[0]), widest)
    return torch.cat([joints[0].cpu(), torch.tensor([opening])])


class _PoseEstimator:
    """Render and compare: each object is moved to where the twin's frames look most like these."""

    def __init__(self, env: CameraModelEnv, episode: Episode, task: Related, arm: Tensor) -> None:
        self._env, self._task, self._arm = env, task, arm.to(env.device)
        self._real = torch.cat(
            [torch.tensor(episode.frames[c.name][0]).flatten(0, 1) for c in env.spec.cameras]
        ).float()
        self._sizes = [camera.height * camera.width for camera in env.spec.cameras]
        self._rng = torch.Generator().manual_seed(0)

    def find(self) -> Tensor:
        props = self._task.props
        places = torch.tensor([[_AWAY + number, _AWAY, 0] for number in range(len(props))])
        bare = self._drawn(places[None])[0]
        parts = zip(self._real.split(self._sizes), bare.split(self._sizes), strict=True)
        self._real = torch.cat(
            [own * ((theirs + 1) / (own + 1)).median(0).values for own, theirs in parts]
        )
        order = sorted(range(len(props)), key=lambda number: -np.prod(props[number].size))
        (x0, y0), (x1, y1) = self._task.region
        for number in order:
            step = 1.3 * max(min(props[number].size[:2]), 0.012)
            axes = (
                torch.arange(low - _MARGIN, high + _MARGIN + step / 2, step)
                for low, high in ((x0, x1), (y0, y1))
            )
            spots = torch.cartesian_prod(*axes, torch.zeros(1))
            places = self._best(places, number, spots)
            spots = places[number] + step / 2 * self._noise() * torch.tensor([1, 1, 0])
            places = self._best(places, number, spots)
        for std in _SEARCH_STDS:
            for number in order:
                turn = 100 * std * (props[number].shape == "box")
                spots = places[number] + self._noise() * torch.tensor([std / 2, std / 2, turn])
                places = self._best(places, number, spots)
        return self._poses(places[None])[0]

    def _noise(self) -> Tensor:
        """Random offsets, of which the first is zero."""
        noise = torch.randn(_BATCH // 2, 3, generator=self._rng)
        return noise.index_fill(0, torch.tensor(0), 0)

    def _best(self, places: Tensor, number: int, spots: Tensor) -> Tensor:
        tries = places.repeat(len(spots), 1, 1)
        tries[:, number] = spots
        costs = [(self._drawn(some) - self._real).abs().sum((1, 2)) for some in tries.split(_BATCH)]
        return tries[torch.cat(costs).argmin()]

    def _poses(self, places: Tensor) -> Tensor:
        """[n, O, 7] from each object's x, y and yaw."""
        heights = torch.tensor([self._task.table + prop.size[-1] for prop in self._task.props])
        heights = heights.expand(len(places), -1)[..., None]
        return torch.cat([places[..., :2], heights, rotations.from_yaw(places[..., 2])], -1)

    def _drawn(self, places: Tensor) -> Tensor:
        """[n, pixels of all cameras, 3]."""
        env, count = self._env, len(places)
        poses = self._poses(places)[torch.arange(env.num_envs) % count].to(env.device)
        mask = torch.arange(env.num_envs, device=env.device) < count
        arm = self._arm.expand(env.num_envs, -1)
        env.physics.place(mask, arm[:, :-1], arm[:, -1], poses)
        frames = env.physics.render(mask).values()
        return torch.cat([own.flatten(1, 2) for own in frames], 1).float().cpu()
