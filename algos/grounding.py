"""Grounding: teach a policy's vision to find what an instruction names, before it ever acts.

The simulator's poses are labels for this step alone. The policy acts on pixels.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch

from algos.imitation import FitConfig, Objective, SupervisedLearner
from algos.optim import Terms, summed
from algos.starts import Purpose, RoundRobin
from sims.env import Env, HasScenes, TaskInfo
from vla import memory
from vla.backbones.backbone import BackboneConfig
from vla.backbones.compact import CompactConfig
from vla.config import NonNegative, Positive
from vla.errors import HoneError
from vla.observation import LabelledScenes
from vla.policy import Grounder, join

_BUDGETS = {"soap": FitConfig(1000, 24, 8e-3), "adam": FitConfig(2000, 48, 5e-3)}


@dataclass
class GroundingConfig:
    steps: Annotated[int | None, NonNegative] = None
    """Gradient steps: 1,000 with SOAP, and 2,000 with Adam. With 0 the stage is left out."""
    batch_size: Annotated[int | None, Positive] = None
    """Scenes in a step: 24 with SOAP, and 48 with Adam."""
    lr: Annotated[float | None, Positive] = None
    """The peak of a short warm-up and a cosine decay: 8e-3 with SOAP, and 5e-3 with Adam."""
    scenes: Annotated[int, Positive] = 12000
    """Still scenes to render. They have no actions."""
    queries: Annotated[int, Positive] = 6
    """Instructions asked of every scene in a batch, each in a wording drawn at random."""
    optimizer: Literal["soap", "adam"] | None = None
    """By default SOAP for the compact policy, and Adam for any other."""

    @property
    def fit(self) -> FitConfig:
        usual = _BUDGETS[self.optimizer or "adam"]
        given = {key: value for key in vars(usual) if (value := getattr(self, key)) is not None}
        return replace(usual, **given)

    def suited_to(self, backbone: BackboneConfig | None) -> "GroundingConfig":
        """With the optimizer filled in, if it was left open."""
        if self.optimizer:
            return self
        return replace(self, optimizer="soap" if isinstance(backbone, CompactConfig) else "adam")


def grounding_learner(
    grounder: Grounder, env: Env, config: GroundingConfig, seed: int
) -> SupervisedLearner:
    """On scenes that are rendered now. `grounder` must be `thawed` for as long as it learns."""
    scenes = render_scenes(env, config.scenes, seed)
    objective = Grounding(grounder, scenes, env.tasks, config.queries)
    return SupervisedLearner(objective, config.fit, seed, soap=config.optimizer == "soap")


def render_scenes(env: Env, count: int, seed: int) -> LabelledScenes:
    picker, size = RoundRobin(env.tasks, Purpose.GROUNDING, seed), env.num_envs
    if not isinstance(env, HasScenes):
        raise HoneError(
            f"{type(env).__name__} has no labelled scenes to ground the policy's vision on. "
            "Give it a `scenes` method, or choose one that needs no grounding: policy=plain."
        )
    shapes = {camera.name: (count, camera.height, camera.width, 3) for camera in env.spec.cameras}
    needed = sum(map(math.prod, shapes.values()))
    if needed > 0.8 * memory.available(torch.device("cpu")):
        raise HoneError(
            f"The scenes need {memory.size(needed)}, too much for this machine's memory. "
            "Lower grounding.scenes or sim.image_size."
        )
    images = {name: torch.empty(shape, dtype=torch.uint8) for name, shape in shapes.items()}
    parts = []
    for first in range(0, count, size):
        part = env.scenes(picker.pick(first, min(size, count - first)))
        for name, whole in images.items():
            whole[first : first + size] = part.images[name]
        parts.append(replace(part, images={}))
    headings = [part.headings for part in parts if part.headings is not None]
    return LabelledScenes(
        images,
        torch.cat([part.state for part in parts]),
        torch.cat([part.offsets for part in parts]),
        join([part.pixels for part in parts]),
        parts[0].skills,
        torch.cat(headings) if headings else None,
    )


class Grounding(Objective):
    def __init__(
        self, grounder: Grounder, scenes: LabelledScenes, tasks: Sequence[TaskInfo], queries: int
    ) -> None:
        super().__init__()
        self.grounder, self._scenes, self._queries = grounder, grounder.prepare(scenes), queries
        self._wordings = [task.wordings() for task in tasks]
        grounder.fit_statistics(self._scenes)

    def draw(self, size: int) -> tuple[LabelledScenes, list[str]]:
        count = len(self._wordings)
        tasks = torch.randperm(count)[torch.arange(self._queries) % count]
        choices = [self._wordings[task] for task in tasks.tolist()]
        sentences = [own[int(torch.randint(len(own), ()))] for own in choices]
        rows = torch.randint(len(self._scenes.state), (size,))
        return self._scenes.select(rows, tasks, next(self.parameters()).device), sentences

    def forward(self, batch: tuple[LabelledScenes, list[str]]) -> Terms:
        loss, error = self.grounder.errors(*batch)
        return {"loss": summed(loss), "error_mm": summed(1000 * error, weight=0)}


@contextmanager
def thawed(grounder: Grounder) -> Iterator[None]:
    """Let the grounder learn inside the block. Everywhere else it is frozen."""
    grounder.requires_grad_(True).train()
    try:
        yield
    finally:
        grounder.requires_grad_(False).eval().zero_grad()
