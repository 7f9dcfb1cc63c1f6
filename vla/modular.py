"""A policy made of any backbone and any head."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import torch
from torch import Tensor

from vla.action_coding import ActionCoding
from vla.action_offsets import ActionOffsets
from vla.backbones.backbone import BackboneConfig
from vla.backbones.compact import CompactConfig
from vla.backbones.depth import DepthKeypoints
from vla.config import IF_SET, NonNegative, Positive
from vla.data.episode import Episode
from vla.default_instruction import DefaultInstruction
from vla.heads.diffusion import DiffusionHead
from vla.heads.flow import FlowHead
from vla.heads.gaussian import GaussianConfig
from vla.heads.head import HeadConfig
from vla.observation import Observation
from vla.policy import (
    REFUSED,
    Grounder,
    Policy,
    PolicyConfig,
    Sample,
    Score,
    StateEstimator,
    Tensors,
    refused,
)
from vla.rotations import Rotations
from vla.spec import Spec
from vla.transfer import columns_of
from vla.transforms import StandardizeState

CONDITION = "condition"
"""In imitation, what is encoded may have [B, H] under this name, to be added to the features."""


@dataclass
class ModularConfig(PolicyConfig):
    backbone: BackboneConfig = field(default_factory=CompactConfig)
    head: HeadConfig = field(default_factory=GaussianConfig)
    chunk: Annotated[int, Positive] = 4
    """Action chunk length: the actions that are predicted and executed per policy call."""
    history: Annotated[int, Positive] = field(default=1, metadata=IF_SET)
    """Consecutive observations that it reads, the present one included."""
    extra_outputs: Annotated[int, NonNegative] = 0
    """Extra head outputs for rotations that span a full turn. The demonstrations set it."""
    relative_to: str | None = None
    """A state field, such as the joint positions. Absolute targets are then predicted as offsets
    from it, which is more precise. With auto, each has the dimension of the state that follows it
    in the demonstrations, if one does. Every gripper stays absolute."""

    def build(self, spec: Spec) -> "ModularPolicy":
        return ModularPolicy(self, spec)

    def suited_to(self, privileged_size: int) -> Self:
        return replace(self, backbone=self.backbone.suited_to(privileged_size))

    def fetch(self) -> list[str]:
        return self.backbone.fetch()


class ModularPolicy(Policy):
    """It owns the normalisation: the backbone gets a standard state, the head works in [-1, 1].

    With a history, the backbone sees each observation alone, and the head reads all their features.
    """

    config: ModularConfig

    def __init__(self, config: ModularConfig, spec: Spec) -> None:
        super().__init__()
        self.config, self.chunk = config, config.chunk
        self.spec = spec = replace(spec, history=config.history)
        self.state_norm = StandardizeState(spec)
        self.action_norm = ActionCoding(spec.action, config.extra_outputs)
        self.offsets = ActionOffsets(spec, config.relative_to) if config.relative_to else None
        self.default_instruction = DefaultInstruction()
        self.backbone = config.backbone.build(replace(spec, cameras=spec.rgb_cameras))
        depth = [camera for camera in spec.cameras if camera.depth]
        self.depth = DepthKeypoints(depth) if depth else None
        self.width = self._joined_width(self.backbone.width)
        self.head = config.head.build(self.width, config.chunk, self.action_norm.outputs)
        self.noise_shape = self.head.noise_shape
        self.may_refuse = self.backbone.may_refuse
        self.is_flow = isinstance(self.head, FlowHead | DiffusionHead)

    @torch.no_grad()
    def encode(self, observation: Observation) -> Tensors:
        observation = self.default_instruction(observation)
        if (history := self.spec.history) == 1:
            encoded = self._encode_step(observation)
        else:
            steps = {key: x.flatten(0, 1) for key, x in observation.window(history).items()}
            words = [text for text in observation.instructions for _ in range(history)]
            encoded = self._encode_step(Observation.of(steps, words))
            encoded = {key: x.unflatten(0, (-1, history)) for key, x in encoded.items()}
        if self.offsets:
            encoded["anchor"] = columns_of(observation.state, self.offsets.columns)
        return encoded

    def _encode_step(self, observation: Observation) -> Tensors:
        depth = self.depth.encode(observation) if self.depth else {}
        state = self.state_norm(observation.state)
        return self.backbone.encode(observation) | depth | {"state": state}

    def _steps(self, encoded: Tensors) -> Tensors:
        """With a row for each observation of each history."""
        if self.spec.history == 1:
            return encoded
        return {k: x.flatten(0, 1) for k, x in encoded.items() if k not in ("anchor", CONDITION)}

    def _joined(self, features: Tensor, steps: Tensors) -> Tensor:
        """The backbone's `features` of those `steps`, as the head reads them."""
        if self.depth:
            features = torch.cat([features, self.depth(steps)], -1)
        return features.reshape(-1, self.spec.history * features.shape[-1])

    def _joined_width(self, width: int) -> int:
        return self.spec.history * (width + (self.depth.width if self.depth else 0))

    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        sample = self.head.sample(self.value_features(encoded), noise, explore=explore)
        log_prob = self.action_norm.per_action(sample.log_prob)
        return Sample(self.to_actions(sample.actions, encoded), sample.trace, log_prob)

    def continuation(
        self, encoded: Tensors, noise: Tensor, planned: Tensor, weights: Tensor
    ) -> Tensor:
        if not isinstance(self.head, FlowHead):
            return super().continuation(encoded, noise, planned, weights)
        planned = self.to_outputs(planned, encoded)
        guided = self.head.guided(self.value_features(encoded), noise, planned, weights)
        return self.to_actions(guided, encoded)

    @property
    def action_rotations(self) -> Rotations:
        return self.action_norm.rotations

    def action_error(self, actions: Tensor, truth: Tensor) -> Tensor:
        return self.action_norm.error(actions, truth)

    def score(self, encoded: Tensors, trace: Tensors) -> Score:
        features = self.value_features(encoded)
        log_prob, entropy = map(self.action_norm.per_action, self.head.score(features, trace))
        return Score(log_prob, entropy, features)

    def value_features(self, encoded: Tensors) -> Tensor:
        return self._joined(self.backbone(steps := self._steps(encoded)), steps)

    def compact_features(self, encoded: Tensors) -> Tensor:
        return self._joined(self.backbone.compact(steps := self._steps(encoded)), steps)

    @property
    def compact_width(self) -> int:
        return self._joined_width(self.backbone.compact_width)

    def imitation_loss(self, encoded: Tensors, actions: Tensor) -> Tensor:
        steps = self._steps(encoded)
        features, penalty = self.backbone.with_penalty(self.backbone.augment(steps))
        features = self._joined(features, steps)
        if CONDITION in encoded:
            features = features + encoded[CONDITION]
        loss = self.head.imitation_loss(features, self.to_outputs(actions, encoded))
        if REFUSED in encoded:  # The head was shown no object.
            loss = loss * ~refused(encoded)[:, None]
        return loss if penalty is None else loss + penalty.view(len(loss), -1).mean(1, True)

    def fit_demonstrations(self, episodes: Sequence[Episode]) -> None:
        """It may replace the head, so an optimiser must be made afterwards."""
        if not episodes:
            self.state_norm.fit_nothing()
            return
        super().fit_demonstrations(episodes)
        self.default_instruction.fit_demonstrations(t for e in episodes for t in e.instructions)
        self.action_norm.fit([episode.actions for episode in episodes])
        if self.offsets:
            self.offsets.fit(episodes, self.chunk, self.action_norm.rotations)
        if (extra := self.action_norm.extra) != self.config.extra_outputs:
            self.config = replace(self.config, extra_outputs=extra)
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(_seed_of(self.head))
                head = self.config.head.build(self.width, self.chunk, self.action_norm.outputs)
            self.head = head.to(self.device).train(self.training)
            self.noise_shape = head.noise_shape

    def fit_statistics(self, states: Tensor, actions: Tensor) -> None:
        self.state_norm.fit(states)

    def fit_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        self.backbone.fit_instructions(self.default_instruction.fit(paraphrases))

    def check_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        self.backbone.check_instructions(self.default_instruction.check(paraphrases))

    @property
    def accepts_blank(self) -> bool:
        return self.default_instruction.accepts_blank

    def read_ahead(self, instructions: Sequence[str]) -> None:
        self.backbone.read_ahead(instructions)

    def refusals(self, observation: Observation) -> Sequence[str | None]:
        return self.backbone.refusals(observation)

    def grounder(self) -> Grounder | None:
        return self.backbone.grounder()

    def estimator(self) -> StateEstimator | None:
        return self.backbone.estimator()

    def to_outputs(self, actions: Tensor, encoded: Tensors) -> Tensor:
        """What the head should predict for `actions` [B, C, A]."""
        outputs: Tensor = self.action_norm(actions)
        return self.offsets(outputs, actions, encoded["anchor"]) if self.offsets else outputs

    def to_actions(self, outputs: Tensor, encoded: Tensors) -> Tensor:
        actions = self.action_norm.inverse(outputs)
        if self.offsets:
            actions = self.offsets.inverse(actions, outputs, encoded["anchor"])
        return self.held_still(actions, encoded)


def _seed_of(module: torch.nn.Module) -> int:
    """From its first weights, and so from whatever seed it was built with."""
    return zlib.crc32(b"".join(p.detach().cpu().numpy().tobytes() for p in module.parameters()))
