"""`sim=genesis`: the tabletop tasks in Genesis. This module loads without it."""

import sys
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from sims.genesis.physics import GenesisPhysics
from sims.physics import choose_device
from sims.scene import Scene
from sims.tabletop import TabletopConfig, TabletopEnv
from vla.config import Positive
from vla.errors import HoneError, require_extra

ENVS = {"cuda": 1024, "cpu": 32}
"""The default `num_envs`. The CPU steps envs one by one, idle ones too, so more gain little."""
_VISUAL = ("light_turn", "brightness", "color", "texture")
"""What Genesis's rasteriser cannot change once its scene is built."""


@dataclass
class GenesisConfig(TabletopConfig):
    num_envs: Annotated[int | None, Positive] = None  # type: ignore[assignment]
    """Number of parallel environments. By default, 1024 on a GPU and 32 on the CPU."""
    device: Literal["auto", "cpu", "cuda"] = field(default="auto", kw_only=True)
    """Device for the simulation. auto takes a GPU if there is one."""
    renderer: Literal["mujoco", "genesis"] = field(default="mujoco", kw_only=True)
    """Renderer of the camera frames. genesis is slower, and cannot vary light or colours."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if meshes := [prop.name for prop in self.scene_props() if prop.mesh]:
            raise HoneError(
                f"The prop {meshes[0]!r} is a mesh, which sim=genesis does not support. "
                "Use sim=mujoco or sim=warp."
            )
        varied = self.randomization.varied(self.shift)
        if self.renderer == "genesis" and (looks := [name for name in _VISUAL if name in varied]):
            raise HoneError(
                f"renderer=genesis cannot vary {', '.join(looks)}, as "
                f"{'shift=light' if self.shift == 'light' else 'randomization'} asks. "
                "Set sim.renderer=mujoco."
            )

    def build(self, threads: int = 1) -> TabletopEnv:
        if "gain" in self.randomization.varied():
            print("Warning: sim.randomization.gain has no effect in Genesis.", file=sys.stderr)
        device = choose_device(self.device)
        require_extra("genesis", "genesis")
        count = self.num_envs or ENVS[device.type]
        physics = GenesisPhysics(
            Scene(self, device), count, min(threads, count), own_cameras=self.renderer == "genesis"
        )
        return TabletopEnv(replace(self, num_envs=count), physics)
