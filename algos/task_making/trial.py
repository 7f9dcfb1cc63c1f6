"""Try a task in its simulator before anything trains on it, and draw its start and its goal."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from algos.rollout.starts import Purpose, RoundRobin
from sims.tabletop import TabletopConfig, TabletopEnv
from sims.tasks.staged import StagedTask
from vla.data.start import Start
from vla.errors import HoneError

EPISODES = 48
_LEAST = 0.25
"""The expert's success rate below which its few successes are luck."""
_AT_ONCE = 2
"""No stage can be done in so few steps."""
_SIZE, _ACROSS = 560, 2
Image = NDArray[np.uint8]


@dataclass(frozen=True)
class Trial:
    success: float
    """Of the scripted expert."""
    image: Image
    """RGB: one of its successes, at the start and after each stage."""

    def png(self) -> bytes:
        return cv2.imencode(".png", cv2.cvtColor(self.image, cv2.COLOR_RGB2BGR))[1].tobytes()


def try_out(config: TabletopConfig, threads: int) -> Trial:
    """Raises if the task is solved at its start, or if the expert cannot demonstrate it."""
    with config.with_envs(EPISODES).build(threads) as env:
        assert isinstance(env, TabletopEnv)
        (task,) = env.tasks
        assert isinstance(task, StagedTask)
        starts = RoundRobin(env.tasks, Purpose.DEMONSTRATION, 0).pick(0, EPISODES)
        count, world = len(task.own_stages), env.reading.world
        poses = torch.zeros(count + 1, EPISODES, len(world.props), 7)
        reached = torch.full((EPISODES,), -1)

        def watch(mask: Tensor, episode: Tensor) -> None:
            """Keep each episode's poses from when it first has so many stages done."""
            done, now = env.completed().cpu(), env.reading.world
            new = mask.cpu() & (done > reached)
            later = new & (torch.arange(count + 1)[:, None] > reached)
            seen = torch.cat([now.position, now.quaternion], -1).cpu()
            poses[later] = seen.expand_as(poses)[later]
            reached[new] = done[new]

        outcome = roll_out(env, ExpertActor(env), starts, watch=watch).outcome
        success = outcome["success"].cpu()
        if free := int((success & (outcome["length"].cpu() <= _AT_ONCE)).sum()):
            raise HoneError(
                f"The task is already solved at {free} of {EPISODES} starts, so a policy would "
                "learn nothing there. Add a stage that has to be done."
            )
        if success.float().mean() < _LEAST:
            stuck = task.own_stages[min(int(reached[~success].mode().values), count - 1)]
            raise HoneError(
                f"The scripted expert solves the task {int(success.sum())} times in {EPISODES}, so "
                f"there are no demonstrations. It mostly fails to {stuck.instruction}. Check the "
                "objects' sizes, or choose other objects or another relation."
            )
        row = int(success.byte().argmax())
        frames = _frames(env, task, starts[row], row, poses[:, row])
    frames += [np.zeros_like(frames[0])] * (-len(frames) % _ACROSS)
    rows = [np.hstack(frames[k : k + _ACROSS]) for k in range(0, len(frames), _ACROSS)]
    return Trial(success.double().mean().item(), np.vstack(rows))


def _frames(
    env: TabletopEnv, task: StagedTask, start: Start, row: int, poses: Tensor
) -> list[Image]:
    """Of the episode that has ended in `row`. The arm is drawn at home, where it hides nothing."""
    shown = torch.arange(EPISODES, device=env.device) == row
    last, frames = env.view(shown, _SIZE)[0], []
    for number, (stage, own) in enumerate(zip((None, *task.own_stages), poses, strict=True)):
        env.reset([replace(start, layout=tuple(map(tuple, own.tolist())))], shown)
        frame = last if stage and stage.relation == "lifted" else env.view(shown, _SIZE)[0]
        image = frame[_SIZE // 5 :].cpu().numpy().copy()
        title = f"{number}. {stage.instruction}" if stage else "start"
        title += " (goal)" * (number == len(task.own_stages))
        image[:30] = 0
        cv2.putText(image, title, (8, 21), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 1)
        frames.append(image)
    return frames
