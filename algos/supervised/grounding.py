"""Grounding: pretrain a policy's vision to locate the objects that an instruction names.

The simulator's poses are labels for this step alone. The policy acts on pixels.
"""

import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import torch

from algos.optim import Terms, loss_term
from algos.rollout.starts import Purpose, RoundRobin
from algos.supervised.state_estimation import StateEstimationObjective
from algos.supervised.state_frames import allocate_frames, collect_frames
from algos.supervised.trainer import FitConfig, SupervisedLearner, SupervisedObjective
from sims.env import Env, HasScenes, TaskInfo
from vla.backbones.backbone import BackboneConfig
from vla.backbones.compact import CompactConfig
from vla.backbones.general import GeneralConfig
from vla.backbones.object_keypoints import KeypointsConfig
from vla.config import Fraction, NonNegative, Positive
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.modular import ModularConfig
from vla.observation import LabelledScenes
from vla.open_vocabulary.backbone import OpenVocabularyConfig
from vla.planning.hierarchical import HierarchicalConfig
from vla.policy import Grounder, PolicyConfig, StateEstimator, join

_BUDGETS = {"soap": FitConfig(1000, 24, 8e-3), "adam": FitConfig(2000, 48, 5e-3)}
_WORD = re.compile(r"\w{3,}")
_USUAL: dict[type, dict[str, Any]] = {
    GeneralConfig: {"steps": 3000, "batch_size": 64, "lr": 4e-3, "optimizer": "soap"},
    OpenVocabularyConfig: {"steps": 1500, "batch_size": 48, "lr": 4e-3, "optimizer": "soap"},
    KeypointsConfig: {"steps": 400, "batch_size": 16, "lr": 1e-2, "optimizer": "adam"},
}


@dataclass
class GroundingConfig:
    steps: Annotated[int | None, NonNegative] = None
    """Gradient steps of vision pretraining: 3,000 for the general policy, 400 for keypoints; for
    others, 1,000 with SOAP and 2,000 with Adam. With 0 the stage is left out."""
    batch_size: Annotated[int | None, Positive] = None
    """Scenes in a step: 64 for the general policy, 16 for keypoints; for others, 24 with SOAP and
    48 with Adam."""
    lr: Annotated[float | None, Positive] = None
    """Peak learning rate, with a warm-up and a cosine decay: 4e-3 for the general policy, 0.01
    for keypoints; for others, 8e-3 with SOAP and 5e-3 with Adam."""
    scenes: Annotated[int, Positive] = 12000
    """Scenes to render: stills or, for the general policy, frames of rollouts."""
    queries: Annotated[int, Positive] = 6
    """Instructions asked of every scene in a batch, each a paraphrase drawn at random."""
    substitution: Annotated[float, Fraction] = 0.0
    """Augments the compact policy's instructions: each paraphrase gets a copy in which this share
    of its inessential words is random. It then copes with nouns and verbs that it has not seen."""
    optimizer: Literal["soap", "adam"] | None = None
    """By default SOAP for the compact and the general policy, and Adam for any other."""
    starts: Annotated[int, Positive] = 40
    """First frames of different layouts, in which policy=keypoints looks for the objects."""
    replays: Annotated[int, NonNegative] = 15
    """Of those layouts, the ones in which a simulator repeats a demonstration's actions, for
    policy=keypoints to see the objects beside the gripper."""

    @property
    def fit(self) -> FitConfig:
        usual = _BUDGETS[self.optimizer or "adam"]
        given = {key: value for key in vars(usual) if (value := getattr(self, key)) is not None}
        return replace(usual, **given)

    def suited_to(self, backbone: BackboneConfig | None) -> "GroundingConfig":
        """With what depends on the backbone filled in, if it was left open."""
        if isinstance(backbone, KeypointsConfig) and self.steps == 0:
            raise HoneError(
                "policy=keypoints sees nothing until it is grounded. Set grounding.steps above 0."
            )
        if usual := next((own for kind, own in _USUAL.items() if isinstance(backbone, kind)), None):
            return replace(self, **{k: v for k, v in usual.items() if getattr(self, k) is None})
        if self.optimizer:
            return self
        return replace(self, optimizer="soap" if isinstance(backbone, CompactConfig) else "adam")


def progress_note(policy: PolicyConfig) -> str:
    """The metric that grounding shows for that policy."""
    if isinstance(policy, HierarchicalConfig):
        return "loss {loss:.4f} in reading instructions"
    backbone = policy.backbone if isinstance(policy, ModularConfig) else None
    if isinstance(backbone, KeypointsConfig):
        return "error {error_pixels:.1f} pixels"
    if isinstance(backbone, GeneralConfig):
        return "error {estimate_error:.3f} standard deviations"
    return "error {error_mm:.1f} mm"


def grounding_learner(
    grounder: Grounder, env: Env, config: GroundingConfig, seed: int
) -> SupervisedLearner:
    """On scenes that are rendered now. `grounder` must be `unfrozen` for as long as it learns."""
    scenes = render_scenes(env, config.scenes, seed)
    objective = GroundingObjective(grounder, scenes, env.tasks, config.queries)
    if config.substitution:
        objective.augment(config.substitution, random.Random(seed))
    return SupervisedLearner(objective, config.fit, seed, soap=config.optimizer == "soap")


def estimation_learner(
    estimator: StateEstimator,
    env: Env,
    demonstrations: Sequence[Episode],
    config: GroundingConfig,
    seed: int,
) -> SupervisedLearner:
    """The same for vision that estimates the simulator's state, on frames of rollouts."""
    frames = collect_frames(env, demonstrations, config.scenes, seed)
    objective = StateEstimationObjective(estimator, frames)
    return SupervisedLearner(objective, config.fit, seed, soap=config.optimizer == "soap")


def render_scenes(env: Env, count: int, seed: int) -> LabelledScenes:
    picker, size = RoundRobin(env.tasks, Purpose.GROUNDING, seed), env.num_envs
    if not isinstance(env, HasScenes):
        raise HoneError(
            f"{type(env).__name__} has no labelled scenes to ground the policy's vision on. "
            "Give it a `scenes` method, or choose one that needs no grounding: policy=general."
        )
    images, parts = allocate_frames(env, count), []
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


def substituted(
    paraphrases: Sequence[str], vocabulary: Sequence[str], share: float, rng: random.Random
) -> list[str]:
    """A word that nearly every paraphrase has, such as a colour, is what the task is known by."""
    counts = Counter(word for text in paraphrases for word in set(_WORD.findall(text)))

    def replacement(word: re.Match[str]) -> str:
        inessential = counts[word[0]] < 0.9 * len(paraphrases)
        return rng.choice(vocabulary) if inessential and rng.random() < share else word[0]

    return [_WORD.sub(replacement, text) for text in paraphrases]


class GroundingObjective(SupervisedObjective):
    def __init__(
        self, grounder: Grounder, scenes: LabelledScenes, tasks: Sequence[TaskInfo], queries: int
    ) -> None:
        super().__init__()
        self.grounder, self._scenes, self._queries = grounder, grounder.prepare(scenes), queries
        self._paraphrases = [task.wordings() for task in tasks]
        grounder.fit_statistics(self._scenes)

    def augment(self, share: float, rng: random.Random) -> None:
        if not (vocabulary := self.grounder.vocabulary()):
            raise HoneError("grounding.substitution is for policy=compact. Leave it out.")
        self._paraphrases = [
            [*own, *substituted(own, vocabulary, share, rng)] for own in self._paraphrases
        ]

    def draw(self, size: int) -> tuple[LabelledScenes, list[str]]:
        count = len(self._paraphrases)
        tasks = torch.randperm(count)[torch.arange(self._queries) % count]
        choices = [self._paraphrases[task] for task in tasks.tolist()]
        sentences = [own[int(torch.randint(len(own), ()))] for own in choices]
        rows = torch.randint(len(self._scenes.state), (size,))
        return self._scenes.select(rows, tasks, next(self.parameters()).device), sentences

    def forward(self, batch: tuple[LabelledScenes, list[str]]) -> Terms:
        loss, error = self.grounder.errors(*batch)
        return {"loss": loss_term(loss), "error_mm": loss_term(1000 * error, weight=0)}
