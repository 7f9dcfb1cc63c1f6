"""`sim=mujoco`: the tabletop tasks on CPU cores."""

from dataclasses import dataclass

from sims.mujoco.physics import MujocoPhysics
from sims.scene import Scene
from sims.tabletop import TabletopConfig, TabletopEnv


@dataclass
class MujocoConfig(TabletopConfig):
    def build(self, threads: int = 1) -> TabletopEnv:
        scene = Scene(self, MujocoPhysics.device)
        return TabletopEnv(self, MujocoPhysics(scene, self.num_envs, min(threads, self.num_envs)))
