"""What a worker runs. A scene on the CPU holds one env, so this is a batch of one."""

import gc
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from sims.maniskill.batch import CubeEnv, open_batch
from sims.maniskill.env import ManiSkillConfig
from sims.workers.driver import Description, Driver, Labels, Outcome, TaskDescription
from vla.config import build
from vla.data.start import Start


class ManiSkillDriver(Driver):
    def __init__(self, **settings: Any) -> None:
        self._env = open_batch(build(ManiSkillConfig, settings, "sim"), 1, gpu=False)
        self._still: dict[str, torch.Tensor] | None = None
        gc.freeze()  # ManiSkill collects garbage at each rebuild, and would walk every module.

    def describe(self) -> Description:
        env, (task,) = self._env, self._env.tasks
        return Description(
            env.spec,
            (TaskDescription(task.name, task.instruction, env.max_steps, mapping=env.mapping()),),
            privileged_size=env.privileged().shape[1],
            can_run_on=True,
            lacks=() if isinstance(env, CubeEnv) else ("expert", "scene"),
        )

    def reset(self, start: Start) -> str:
        self._still = None
        self._env.reset([replace(start, run_on=True)])  # The pool ends an episode on success.
        return self._env.observe(images=False).instructions[0]

    def step(self, action: NDArray[np.float32]) -> Outcome:
        step = self._env.step(torch.from_numpy(action)[None, None])
        return Outcome(
            float(step.reward),
            bool(step.success),
            terminated=bool(step.terminated),
            fault=bool(step.fault),
            executed=step.executed[0, 0].numpy(),
        )

    def state(self) -> ArrayLike:
        return self._env.observe(images=False).state[0].numpy()

    def render(self) -> Mapping[str, NDArray[Any]]:
        images = self._still or self._env.observe().images
        return {name: frames[0].numpy() for name, frames in images.items()}

    def privileged(self) -> ArrayLike:
        return self._env.privileged()[0].numpy()

    def expert(self) -> ArrayLike:
        assert isinstance(self._env, CubeEnv)
        return self._env.expert()[0].numpy()

    def snapshot(self) -> ArrayLike:
        return self._env.snapshots()[0]

    def scene(self, start: Start) -> Labels:
        assert isinstance(self._env, CubeEnv)
        scenes = self._env.scenes([start])
        self._still = scenes.images
        pixels = {name: places[0].numpy() for name, places in scenes.pixels.items()}
        return Labels(scenes.offsets[0].numpy(), pixels)

    def view(self, size: int) -> ArrayLike:
        return self._env.view(torch.tensor([True]), size)[0].numpy()
