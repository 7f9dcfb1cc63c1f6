"""`sim=warp`: the tabletop tasks in MuJoCo Warp. This module loads without it."""

from dataclasses import dataclass, field, replace
from typing import Annotated

from sims.physics import choose_device
from sims.scene import Scene
from sims.tabletop import TabletopConfig, TabletopEnv
from vla.config import Positive
from vla.errors import require_extra

WORLDS = {"cuda": 4096, "cpu": 24}
"""The default `num_envs`. The CPU steps envs one by one, idle ones too, so more gain nothing."""


@dataclass
class WarpConfig(TabletopConfig):
    num_envs: Annotated[int | None, Positive] = None  # type: ignore[assignment]
    """Number of parallel environments. By default, 4096 on a GPU and 24 on the CPU."""
    device: str = field(default="auto", kw_only=True)
    """Device for the simulation: cpu, cuda or cuda:N. auto takes a GPU if there is one."""
    max_contacts: Annotated[int | None, Positive] = field(default=None, kw_only=True)
    """Contact limit of each env. More is a fault. By default, enough for the scene's props."""
    deterministic: bool = field(default=True, kw_only=True)
    """Sum in a fixed order on a GPU, so that episodes repeat exactly. The CPU always does."""

    def build(self, threads: int = 1) -> TabletopEnv:
        require_extra("warp", "mujoco_warp", "warp")
        device = choose_device(self.device)
        count = self.num_envs or WORLDS[device.type]
        scene = Scene(self, device)

        from sims.warp.physics import WarpPhysics

        physics = WarpPhysics(scene, count, self.max_contacts, deterministic=self.deterministic)
        return TabletopEnv(replace(self, num_envs=count), physics)
