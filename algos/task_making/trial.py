"""Try a task in its simulator before anything trains on it, and draw its start and its goal."""

from dataclasses import dataclass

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
from vla.errors import HoneError

EPISODES = 48
_LEAST = 0.25
"""The expert's success rate below which its few successes are luck."""
_AT_ONCE = 2
"""No stage can be done in so few steps."""
_SIZE = 480


@dataclass(frozen=True)
class Trial:
    success: float
    """Of the scripted expert."""
    image: NDArray[np.uint8]
    """RGB: the first and the last frame of one of its successes, side by side."""

    def png(self) -> bytes:
        return cv2.imencode(".png", cv2.cvtColor(self.image, cv2.COLOR_RGB2BGR))[1].tobytes()


def try_out(config: TabletopConfig, threads: int) -> Trial:
    """Raises if the task is solved at its start, or if the expert cannot demonstrate it."""
    with config.with_envs(EPISODES).build(threads) as env:
        assert isinstance(env, TabletopEnv)
        (task,) = env.tasks
        assert isinstance(task, StagedTask)
        starts = RoundRobin(env.tasks, Purpose.DEMONSTRATION, 0).pick(0, EPISODES)
        outcome = roll_out(env, ExpertActor(env), starts).outcome
        success = outcome["success"]
        if free := int((success & (outcome["length"] <= _AT_ONCE)).sum()):
            raise HoneError(
                f"The task is already solved at {free} of {EPISODES} starts, so a policy would "
                "learn nothing there. Add a stage that has to be done."
            )
        if success.float().mean() < _LEAST:
            stuck = task.own_stages[
                min(_usual(env.completed()[~success]), len(task.own_stages) - 1)
            ]
            raise HoneError(
                f"The scripted expert solves the task {int(success.sum())} times in {EPISODES}, so "
                f"there are no demonstrations. It mostly fails to {stuck.instruction}. Check the "
                "objects' sizes, or choose other objects or another relation."
            )
        shown = torch.arange(EPISODES, device=env.device) == success.byte().argmax()
        goal = env.view(shown, _SIZE)[0]
        env.reset([starts[int(shown.byte().argmax())]], shown)
        frames = _titled(env.view(shown, _SIZE)[0], "start"), _titled(goal, "goal")
    return Trial(success.double().mean().item(), np.hstack(frames))


def _usual(counts: Tensor) -> int:
    return int(counts.mode().values)


def _titled(frame: Tensor, title: str) -> NDArray[np.uint8]:
    image = frame.cpu().numpy().copy()
    cv2.rectangle(image, (0, 0), (84, 34), (0, 0, 0), cv2.FILLED)
    cv2.putText(image, title, (10, 25), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 1)
    return image
