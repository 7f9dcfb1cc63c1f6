"""`sim=mujoco`: the tabletop tasks on CPU cores."""

from dataclasses import dataclass

from sims.mujoco.physics import MujocoPhysics
from sims.tabletop import TabletopConfig, TabletopEnv


@dataclass
class MujocoConfig(TabletopConfig):
    def build(self, threads: int = 1) -> TabletopEnv:
        physics = MujocoPhysics(
            self.arm,
            self.tasks[0].props,
            self.camera_specs(),
            num_envs=self.num_envs,
            control_hz=self.control_hz,
            substeps=self.substeps,
            threads=min(threads, self.num_envs),
        )
        return TabletopEnv(self, physics)
