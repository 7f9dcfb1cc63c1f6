"""A policy made of any backbone and any head."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import torch
from torch import Tensor

from vla.backbones.backbone import BackboneConfig
from vla.backbones.compact import CompactConfig
from vla.config import Positive
from vla.heads.flow import FlowHead
from vla.heads.gaussian import GaussianConfig
from vla.heads.head import HeadConfig
from vla.observation import Observation
from vla.policy import Grounder, Policy, PolicyConfig, Sample, Score, StateEstimator, Tensors
from vla.spec import Spec
from vla.transforms import Rescale, Standardize

CONDITION = "condition"
"""In imitation, what is encoded may have [B, H] under this name, to be added to the features."""


@dataclass
class ModularConfig(PolicyConfig):
    backbone: BackboneConfig = field(default_factory=CompactConfig)
    head: HeadConfig = field(default_factory=GaussianConfig)
    chunk: Annotated[int, Positive] = 4
    """Actions for each decision."""

    def build(self, spec: Spec) -> "ModularPolicy":
        return ModularPolicy(self, spec)

    def suited_to(self, privileged_size: int) -> Self:
        return replace(self, backbone=self.backbone.suited_to(privileged_size))

    def fetch(self) -> list[str]:
        return self.backbone.fetch()


class ModularPolicy(Policy):
    """It owns the normalisation: the backbone gets a standard state, the head works in [-1, 1]."""

    def __init__(self, config: ModularConfig, spec: Spec) -> None:
        super().__init__()
        self.config, self.spec, self.chunk = config, spec, config.chunk
        self.state_norm = Standardize(spec.state_size)
        self.action_norm = Rescale(spec.action.low, spec.action.high)
        self.backbone = config.backbone.build(spec)
        self.head = config.head.build(self.backbone.width, config.chunk, spec.action)
        self.width, self.noise_shape = self.backbone.width, self.head.noise_shape
        self.is_flow = isinstance(self.head, FlowHead)

    @torch.no_grad()
    def encode(self, observation: Observation) -> Tensors:
        return {**self.backbone.encode(observation), "state": self.state_norm(observation.state)}

    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        sample = self.head.sample(self.backbone(encoded), noise, explore=explore)
        return replace(sample, actions=self.action_norm.inverse(sample.actions))

    def continuation(
        self, encoded: Tensors, noise: Tensor, planned: Tensor, weights: Tensor
    ) -> Tensor:
        if not isinstance(self.head, FlowHead):
            return super().continuation(encoded, noise, planned, weights)
        guided = self.head.guided(self.backbone(encoded), noise, self.action_norm(planned), weights)
        return self.action_norm.inverse(guided)

    def score(self, encoded: Tensors, trace: Tensors) -> Score:
        features = self.backbone(encoded)
        return Score(*self.head.score(features, trace), features)

    def value_features(self, encoded: Tensors) -> Tensor:
        return self.backbone(encoded)

    def imitation_loss(self, encoded: Tensors, actions: Tensor) -> Tensor:
        features = self.backbone(self.backbone.augment(encoded))
        if CONDITION in encoded:
            features = features + encoded[CONDITION]
        return self.head.imitation_loss(features, self.action_norm(actions))

    def fit_statistics(self, states: Tensor, actions: Tensor) -> None:
        # Actions keep the Spec's limits: a few demonstrations do not show all that RL may need.
        self.state_norm.fit(states)

    def fit_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        self.backbone.fit_instructions(paraphrases)

    def read_ahead(self, instructions: Sequence[str]) -> None:
        self.backbone.read_ahead(instructions)

    def grounder(self) -> Grounder | None:
        return self.backbone.grounder()

    def estimator(self) -> StateEstimator | None:
        return self.backbone.estimator()
