"""`sim=gymnasium`: any Gymnasium environment with continuous actions, by its id."""

import sys
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Self

from sims import interpreters
from sims.env import MAX_WORKER_ENVS, EnvConfig, require_within_limits
from sims.gyms.settings import GymSettings, GymTask
from sims.mujoco import gl
from sims.workers.env import WorkerEnv
from sims.workers.pool import Launch, WorkersConfig
from vla.config import Positive, dump
from vla.errors import HoneError
from vla.policy import PolicyConfig


@dataclass
class GymnasiumConfig(GymSettings, EnvConfig):
    small_plain_runs = True

    num_envs: Annotated[int, Positive] = 16
    """Number of parallel environments."""
    workers: WorkersConfig = field(default_factory=WorkersConfig)
    recipe: str | None = None
    """Run in the Python environment that `hone setup-sim NAME` makes. By default, in Hone's."""

    def __post_init__(self) -> None:
        cameras = 1 if self.cameras is None else len(self.cameras)
        require_within_limits(self.num_envs, self.image_size, cameras, MAX_WORKER_ENVS)

    def suited_to(self, policy: PolicyConfig) -> Self:
        if self.renderer == "auto" and policy.pretrained:  # It has only seen the simulator's own.
            return replace(self, renderer="own")
        return self

    def may_have_expert(self) -> bool:
        return bool(self.expert)

    def missing_setup(self) -> list[str]:
        return interpreters.missing(self._python)

    def build(self, threads: int = 1) -> WorkerEnv:
        own = {f.name: getattr(self, f.name) for f in fields(GymSettings)}
        settings = replace(GymSettings(**own), tasks=self._named_tasks())
        headless = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
        if sys.platform == "linux":  # Gymnasium would try a window first.
            headless["MUJOCO_GL"] = gl.backend()
        python = self._python()
        launch = Launch("sims.gyms.driver:GymDriver", dump(settings, GymSettings), python, headless)
        return WorkerEnv(launch, self.workers, self.num_envs, threads)

    def _python(self) -> Path | None:
        return interpreters.python(self.recipe, self.workers.python) if self.recipe else None

    def _named_tasks(self) -> list[GymTask]:
        tasks = []
        for task in self.tasks or [GymTask()]:
            if not (id := task.id or self.id):
                raise HoneError("sim=gymnasium needs an environment, as in sim.id=Pendulum-v1.")
            tasks.append(replace(task, id=id, name=task.name or id.rpartition(":")[2]))
        if len(set(names := [task.name for task in tasks])) < len(tasks):
            raise HoneError(f"Give each of sim.tasks a name of its own. They are {names}.")
        return tasks
