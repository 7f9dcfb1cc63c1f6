"""`sim=stand_in`: a sim-to-sim target, which like a robot gives only frames and proprioception."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from sims.draws import Draws
from sims.robots.arm import PATCH, Arm
from sims.stand_in import world
from sims.tabletop import TabletopConfig
from sims.tasks.relations import Related
from sims.tasks.task import Task
from sims.twin.camera_env import CameraModelEnv, ResolvedTabletop, SensorRandomization
from sims.twin.optics import SensorNoise
from sims.variation import Randomization
from vla.data.start import Start
from vla.errors import HoneError

_PLACEMENT_STD = 0.005
"""The standard deviation (m) with which a person puts an object where they are asked to."""
_JITTER = {"tool_position": 5e-5, "gripper_width": 1e-4}
"""Noise in the robot's readings, in metres."""
_STREAM = 8


@dataclass
class StandInConfig(TabletopConfig):
    tasks: list[Task] = field(init=False)
    arm: Arm = field(init=False)
    randomization: Randomization = field(init=False)
    half: Literal["left", "right"] | None = field(default=None, kw_only=True)
    """Keep every object to the robot's left or right."""

    def __post_init__(self) -> None:
        (near, right), (far, left) = PATCH
        region = (near, right * (self.half != "left")), (far, left * (self.half != "right"))
        self.tasks = [
            _Hidden(props=world.PROPS, moved=name, relation="on", other="coaster", region=region)
            for name in ("block", "jar")
        ]
        delay, self.arm = world.DYNAMICS.delay, Arm()
        self.randomization = Randomization(latency=delay + 0.005, least_latency=delay - 0.005)
        super().__post_init__()

    def build(self, threads: int = 1) -> "StandIn":
        return StandIn(ResolvedTabletop.of(self), world.edit_scene, world.OPTICS, _sensor, threads)


@dataclass(kw_only=True)
class _Hidden(Related):
    def layout(self, draws: Draws) -> Tensor:
        """Not the one that a twin would draw from the same seed."""
        return super().layout(draws.fork().fork())


class StandIn(CameraModelEnv):
    def reset(self, starts: Sequence[Start], mask: Tensor | None = None) -> None:
        super().reset([_by_hand(start) for start in starts], mask)

    def privileged(self) -> Tensor:
        return torch.zeros(self.num_envs, 0)

    def scenes(self, starts: Sequence[Start]) -> None:  # type: ignore[override]
        raise HoneError(
            "Like a robot, the stand-in has no labels to ground vision on. Ground it in a twin, "
            "or use policy=plain."
        )

    def _state_parts(self) -> dict[str, tuple[Tensor, str]]:
        """The noise follows from the true value, so that an episode can be repeated."""
        return {
            name: (value + 2**0.5 * _JITTER.get(name, 0) * (1e6 * value).sin(), unit)
            for name, (value, unit) in super()._state_parts().items()
        }


def _sensor(draws: Draws, cameras: int) -> SensorNoise:
    drawn = SensorRandomization(exposure=0.04).draw(draws, cameras)
    return replace(drawn, blur=drawn.blur + 0.45, noise=drawn.noise + 3)


def _by_hand(start: Start) -> Start:
    """Objects are put about where a layout has them, turned any way."""
    if not start.layout or [len(pose) for pose in start.layout] != [7] * len(world.PROPS):
        return start
    rng, poses = np.random.default_rng((start.seed, start.trial, _STREAM)), []
    for prop, pose in zip(world.PROPS, start.layout, strict=True):
        x, y = rng.normal(pose[:2], _PLACEMENT_STD)
        half = rng.uniform(0, np.pi)
        poses.append((x, y, prop.size[-1], np.cos(half), 0.0, 0.0, np.sin(half)))
    return replace(start, layout=tuple(poses))
