"""A user's own simulator in which only the camera shows where to go, and only the words which."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from sims.env import NamedTask, Step, rows_to_reset
from tests import toys
from vla.observation import Observation
from vla.spec import Camera

SIDE = 24
SPEC = replace(toys.SPEC, cameras=(Camera("top", SIDE, SIDE),))
TASKS = tuple(NamedTask(colour, f"go to the {colour} dot") for colour in ("red", "green"))
DOTS = (
    *("sim._target_=tests.dots.DotsConfig", "policy.chunk=2", "cluster.device=cpu"),
    *("cluster.threads=1", "policy.backbone.hidden=32", "policy.backbone.channels=8"),
    *("policy.backbone.keypoints=3", "policy.backbone.text_size=4", "policy.head.hidden=[16]"),
    *("algo.critic.hidden=[16]", "algo.critic.warmup=1", "evaluation.videos=0"),
)
"""For train-sim."""


@dataclass
class DotsConfig(toys.PointConfig):
    offers_state: bool = True

    def build(self, threads=1):
        return DotsEnv(self)


class DotsEnv(toys.PointEnv):
    spec, tasks = SPEC, TASKS

    def __init__(self, config):
        super().__init__(config)
        self.dots, self.task = torch.zeros(self.num_envs, 2, 2), torch.zeros_like(self.steps)

    def reset(self, starts, mask=None):
        super().reset(starts, mask)
        for row, start in zip(rows_to_reset(self, starts, mask), starts, strict=True):
            random = np.random.default_rng((start.seed, 1))
            self.dots[row] = torch.tensor(random.uniform(-0.8, 0.8, (2, 2)))
            self.task[row] = [task.name for task in TASKS].index(start.task)
            self.words[row] = start.instruction or TASKS[self.task[row]].instruction

    @property
    def goal(self):
        return self.dots[torch.arange(self.num_envs), self.task]

    def _once(self, action):
        ran = self.running
        executed = action.clamp(-0.3, 0.3) * ran[:, None]
        self.position = self.position + executed
        self.steps += ran
        success = ran & ((self.position - self.goal).norm(dim=-1) < self.config.radius)
        late = ran & ~success & (self.steps >= self.max_steps)
        self.running, state = ran & ~success & ~late, self.position * ran[:, None]
        return Step(ran, executed, state, success.float(), success, success, late, ran & False)

    def observe(self, mask=None, *, images=True):
        seen = super().observe(mask)
        dots = self.dots if mask is None else self.dots[mask]
        side = torch.linspace(-1, 1, SIDE)
        gaps = torch.cartesian_prod(side, side)[:, None] - dots[:, None]
        glow = 255 * (-40 * gaps.square().sum(-1)).exp()
        frames = torch.nn.functional.pad(glow, (0, 1)).view(-1, SIDE, SIDE, 3).to(torch.uint8)
        return Observation({"top": frames} if images else {}, seen.state, seen.instructions)

    def privileged(self):
        return self.goal if self.config.offers_state else torch.zeros(self.num_envs, 0)

    def expert(self):
        return (self.goal - self.position).clamp(-0.3, 0.3)
