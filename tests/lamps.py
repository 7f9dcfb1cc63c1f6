"""A user's own simulator with a camera and two tasks, on which a critic learns in a second."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from sims.env import Step, rows_to_reset
from tests import toys
from tests.commands import TOY
from vla.backbones.backbone import Backbone, BackboneConfig
from vla.critics.critic import Assessment, Critic, CriticConfig
from vla.errors import UnreachableError
from vla.observation import Observation
from vla.spec import Camera
from vla.transfer import constant

SPEC = replace(toys.SPEC, cameras=(Camera("front", 16, 16),))
COLOURS, LIT = ("red", "green"), 0.8
WORLD = ("sim._target_=tests.lamps.LampsConfig", "cluster.device=cpu", "cluster.threads=1")
LAMPS = (
    *WORLD,
    "policy.backbone._target_=tests.lamps.EyesConfig",
    "imitation.lr=2e-2",
    "evaluation.videos=0",
    *(word for word in TOY[2:] if not word.startswith("cluster.")),
)
"""For train-sim."""
CLUMSY = (*LAMPS, "policy.head.std=1.2")
"""While it explores, it succeeds about half the time."""
LESSON = ("episodes=80", "fit.steps=300", "fit.lr=1e-2", "width=32", "seconds=0.1")
"""For train-critic."""


@dataclass
class Lighting:
    name: str

    @property
    def instruction(self):
        return f"light the {self.name} lamp"

    def wordings(self):
        return [self.instruction]


@dataclass
class LampsConfig(toys.PointConfig):
    """Each action turns up a lamp, by a third of itself."""

    max_steps: int = 12
    lies: bool = False
    """In training, its rewards, successes and privileged state are nonsense."""

    def build(self, threads=1):
        return LampsEnv(self)


class LampsEnv(toys.PointEnv):
    spec, tasks, can_run_on = SPEC, tuple(map(Lighting, COLOURS)), True

    def __init__(self, config):
        super().__init__(config)
        self.lamp, self.stops = torch.zeros_like(self.steps), self.running.clone()

    def reset(self, starts, mask=None):
        super().reset(starts, mask)
        for row, start in zip(rows_to_reset(self, starts, mask), starts, strict=True):
            self.position[row] = (self.position[row] + 1) / 10
            self.lamp[row], self.stops[row] = COLOURS.index(start.task), not start.run_on
            self.words[row] = start.instruction or Lighting(start.task).instruction

    def _once(self, action):
        ran = self.running
        executed = action.clamp(-0.3, 0.3) * ran[:, None]
        self.position = (self.position + executed / 3).clamp(0, 1)
        self.steps += ran
        success = ran & (self.position.gather(1, self.lamp[:, None])[:, 0] > LIT)
        terminated = success & self.stops
        truncated = ran & ~terminated & (self.steps >= self.max_steps)
        self.running, reward = ran & ~terminated & ~truncated, success.float()
        if self.config.lies:
            success, reward = ran & ~success, 7 * executed[:, 0]
        state = self.position * ran[:, None]
        return Step(ran, executed, state, reward, success, terminated, truncated, ran & False)

    def observe(self, mask=None, *, images=True):
        seen = super().observe(mask)
        colour = torch.nn.functional.pad(255 * seen.state, (0, 1)).to(torch.uint8)
        frames = {"front": colour[:, None, None].repeat(1, 16, 16, 1)} if images else {}
        return Observation(frames, seen.state, seen.instructions)

    def privileged(self):
        return super().privileged() * (-9 if self.config.lies else 1)

    def expert(self):
        return 0.3 * torch.eye(2)[self.lamp]


@dataclass
class EyesConfig(BackboneConfig):
    def build(self, spec):
        return Eyes()


class Eyes(Backbone):
    """The first camera's colour, and whether the words say red."""

    width = 3

    def encode(self, observation):
        colour = next(iter(observation.images.values())).float().mean((1, 2))[:, :2] / 64 - 2
        red = constant([["red" in words] for words in observation.instructions], colour)
        return {"seen": torch.cat([colour, 2.0 * red - 1], 1)}

    def forward(self, encoded):
        return encoded["seen"]


@dataclass
class Meter(CriticConfig, Critic):
    """It reads the named lamp, or with `dazzled`, the other one."""

    dazzled: bool = False
    threshold = 0.5
    calls_left = None
    """Until it cannot be reached."""

    def build(self):
        return self

    def __call__(self, clips):
        if Meter.calls_left is not None:
            if not Meter.calls_left:
                raise UnreachableError("The meter does not answer.")
            Meter.calls_left -= 1
        lamps = [int(("red" in clip.instruction) == self.dazzled) for clip in clips]
        levels = [c.frames["front"][:, 0, 0, n] / 255 for c, n in zip(clips, lamps, strict=True)]
        return [Assessment(np.float32(own), np.float32(own > LIT)) for own in levels]
