"""A tabletop with an edited scene, whose cameras have lens distortion and sensor noise."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from torch import Tensor

from sims.draws import Draws
from sims.mujoco.physics import MujocoPhysics
from sims.physics import Physics, choose_device
from sims.scene import Scene, SceneHook
from sims.tabletop import TabletopConfig, TabletopEnv
from sims.twin.optics import FINER, CameraModelPhysics, Optics, SensorNoise
from sims.warp.env import WORLDS
from vla.config import Fraction, NonNegative
from vla.data.start import Start
from vla.errors import require_extra

Engine = Literal["mujoco", "warp"]
_SENSOR_STREAM = 7
_CONTACTS = 96


@dataclass
class SensorRandomization:
    """Randomisation of the camera sensors. Each is the most that an episode's frames may have."""

    exposure: Annotated[float, Fraction] = 0.0
    """Change in each camera's brightness, as a fraction. A further half of it is tint."""
    blur: Annotated[float, Fraction] = 0.0
    """The share of each pixel that is the mean of the nine around it."""
    noise: Annotated[float, NonNegative] = 0.0
    """Standard deviation of the pixel noise, in levels of 255."""

    def draw(self, draws: Draws, cameras: int) -> SensorNoise:
        level, tint = (2 * draws.uniform(cameras, size) - 1 for size in (1, 3))
        return SensorNoise(
            1 + self.exposure * (level + tint / 2),
            self.blur * draws.uniform(),
            self.noise * draws.uniform(),
            (1000 * draws.uniform()).long(),
        )


@dataclass
class ResolvedTabletop(TabletopConfig):
    """A tabletop's settings with nothing left to derive, for a `CameraModelEnv` to be made from."""

    @classmethod
    def of(cls, config: TabletopConfig, **changes: Any) -> "ResolvedTabletop":
        return cls(**{f.name: getattr(config, f.name) for f in fields(TabletopConfig)} | changes)

    def build(self, threads: int = 1) -> TabletopEnv:
        return CameraModelEnv(self, None, {}, SensorRandomization().draw, threads)


class CameraModelEnv(TabletopEnv):
    def __init__(
        self,
        config: ResolvedTabletop,
        edit_scene: SceneHook | None,
        optics: Mapping[str, Optics],
        sensor: Callable[[Draws, int], SensorNoise],
        threads: int,
        engine: Engine = "mujoco",
        device: str = "auto",
    ) -> None:
        """`sensor` is given each start's draws, and the count of cameras."""
        where = choose_device(device if engine == "warp" else "cpu")
        count = config.num_envs or (WORLDS[where.type] if engine == "warp" else 256)
        finer = ResolvedTabletop.of(config, image_size=round(FINER * config.image_size))
        self._sensor = sensor
        scene = Scene(finer, where, edit_scene)
        if engine == "mujoco":
            physics: Physics = MujocoPhysics(scene, count, min(threads, count))
        else:
            require_extra("warp", "mujoco_warp", "warp")
            from sims.warp.physics import WarpPhysics

            physics = WarpPhysics(scene, count, _CONTACTS, deterministic=True)
        self._cameras = CameraModelPhysics(physics, config.camera_specs(), optics, count)
        super().__init__(ResolvedTabletop.of(config, num_envs=count), self._cameras)
        self.at_home = self.reading.world.tool_quaternion[0]
        """The tool's quaternion at home."""

    def _vary(self, rows: Tensor, starts: Sequence[Start]) -> Tensor | None:
        draws = Draws((start.seed, 0, _SENSOR_STREAM) for start in starts)
        self._cameras.set_noise(rows, self._sensor(draws, len(self.spec.cameras)))
        return super()._vary(rows, starts)

    def reaching(self, position: Tensor, turn: Tensor | None = None) -> Tensor:
        """Joint angles that put each env's tool at `position` [B, 3], turned from home by `turn`.

        It ends all running episodes.
        """
        return self._reach(self._all, position, turn, self._open, self._poses(), rounds=8)
