"""The tabletop tasks for Gymnasium: `gymnasium.make("sims.gym:Hone/RedCubeOnYellowPlate-v0")`."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray

from sims.mujoco.env import MujocoConfig
from sims.tasks import suites
from sims.tasks.task import Task
from vla.config import build
from vla.data.start import Start

Arrays = dict[str, NDArray[Any]]
_TRAINING_SEEDS = 2**60
"""Layouts are drawn from below this, where Hone's own held-out starts never are."""


class GymEnv(gymnasium.Env[Arrays, NDArray[np.float32]]):
    """One env of one task. Observations hold each camera and "state"; `info` has the instruction.

    Actions are in the Spec's units. `settings` are those of `sim=mujoco`, such as `image_size`.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, task: Task, render_mode: str | None = None, **settings: Any) -> None:
        config = replace(build(MujocoConfig, settings), tasks=[task], num_envs=1)
        self.sim, self.task, self.render_mode = config.build(), task, render_mode
        spec = self.sim.spec
        self.metadata = {**self.metadata, "render_fps": spec.control_hz}
        self.observation_space = spaces.Dict(  # type: ignore[assignment]
            {c.name: spaces.Box(0, 255, (c.height, c.width, 3), np.uint8) for c in spec.cameras}
            | {"state": spaces.Box(-np.inf, np.inf, (spec.state_size,), np.float32)}
        )
        self.action_space = spaces.Box(*np.array([spec.action.low, spec.action.high], np.float32))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        super().reset(seed=seed)
        self.sim.reset([Start(self.task.name, int(self.np_random.integers(_TRAINING_SEEDS)))])
        return self._observation(), {"instruction": self.task.instruction, "is_success": False}

    def step(self, action: NDArray[np.float32]) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        step = self.sim.step(torch.tensor(np.array(action, np.float32))[None, None])
        info = {"instruction": self.task.instruction, "is_success": bool(step.success)}
        over = bool(step.truncated | ~step.ran)
        return self._observation(), float(step.reward), bool(step.terminated), over, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self.sim.view(torch.ones(1, dtype=torch.bool), 256)[0].numpy()

    def close(self) -> None:
        self.sim.close()

    def _observation(self) -> Arrays:
        seen = self.sim.observe()
        return {name: x[0].numpy() for name, x in {**seen.images, "state": seen.state}.items()}


def register(task: Task) -> str:
    """Make `task` known to Gymnasium, and return its id."""
    name = f"Hone/{task.name.title().replace('_', '')}-v0"
    gymnasium.register(name, f"{__name__}:GymEnv", kwargs={"task": task})
    return name


for _task in suites.everything():
    register(_task)
