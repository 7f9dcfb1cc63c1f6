"""The general backbone: a small VLA for any simulator or dataset, with nothing written for a task.

Where a simulator offers a state vector, the vision learns to estimate it, and the policy reads
the estimate. Elsewhere the vision is a pretrained ResNet's, under keypoints that learn by actions,
or else keypoints on the pixels' colours.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import torch
from torch import Tensor

from vla.backbones.backbone import Backbone, BackboneConfig
from vla.backbones.colour_keypoints import ColourKeypoints
from vla.backbones.estimator import KeypointEstimator
from vla.backbones.instructions import InstructionEmbedding
from vla.backbones.pretrained_keypoints import PretrainedKeypoints
from vla.backbones.text import sentence_encoder
from vla.config import NonNegative, Positive
from vla.errors import HoneError
from vla.layers import FiLMBlock
from vla.observation import Observation
from vla.policy import StateEstimator, Tensors
from vla.pretrained.source import absolute_source, locate
from vla.spec import Spec
from vla.transfer import columns_of


@dataclass
class GeneralConfig(BackboneConfig):
    text_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A BERT-like sentence encoder: its name on the Hugging Face Hub, or a folder."""
    text_size: Annotated[int, Positive] = 64
    """Size of the instruction embedding."""
    estimates: Annotated[int | None, NonNegative] = None
    """Dimensions of the simulator's privileged state that the vision learns to estimate. By
    default, all. With 0, the vision is `image_model`."""
    image_model: str | None = "microsoft/resnet-18"
    """A pretrained ResNet, used if there is no privileged state: a Hub name, or a folder. With
    null, keypoints go by colour, which needs fewer demonstrations if colours are distinct."""
    image_size: Annotated[int, Positive] = field(default=96, kw_only=True)
    """The longer side, in pixels, that a larger frame is shrunk to for `image_model`."""
    channels: Annotated[int, Positive] = 32
    """Channels of each camera's feature map."""
    keypoints: Annotated[int, Positive] = 12
    """Keypoints per camera."""
    hidden: Annotated[int, Positive] = 256
    """Width of the hidden layers that the instruction modulates (FiLM)."""
    state: tuple[str, ...] | None = None
    """The state fields that the policy reads; its vision reads them all. By default, all."""
    jitter: Annotated[float, NonNegative] = 0.05
    """Noise on the estimate and on the robot's state in imitation, in standard deviations."""

    def __post_init__(self) -> None:
        self.image_model = self.image_model and absolute_source(self.image_model)

    def suited_to(self, privileged_size: int) -> Self:
        if self.estimates and self.estimates != privileged_size:
            raise HoneError(
                f"policy.backbone.estimates is {self.estimates}, but the simulator's privileged "
                f"state has {privileged_size} dimensions. Leave that key out."
            )
        return replace(self, estimates=privileged_size) if self.estimates is None else self

    def build(self, spec: Spec) -> "GeneralBackbone":
        return GeneralBackbone(self, spec)

    def fetch(self) -> list[str]:
        model = None if self.estimates else self.image_model
        images = [str(locate(model, None))] if model else []
        return [sentence_encoder(self.text_model).source, *images]


class GeneralBackbone(Backbone):
    def __init__(self, config: GeneralConfig, spec: Spec) -> None:
        super().__init__()
        self.text = text = InstructionEmbedding(config.text_model, config.text_size)
        self.vision: KeypointEstimator | PretrainedKeypoints | ColourKeypoints | None = None
        sizes, seen = {"channels": config.channels, "keypoints": config.keypoints}, 0
        if spec.cameras and config.estimates:
            seen, sizes["hidden"] = config.estimates, config.hidden
            self.vision = KeypointEstimator(spec, text.forward, text.size, seen, **sizes)
            self.vision.requires_grad_(False)
        elif spec.cameras and config.image_model:
            sizes["side"] = config.image_size
            self.vision = PretrainedKeypoints(spec, config.image_model, text.size, **sizes)
            seen = self.vision.width
        elif spec.cameras:
            self.vision = ColourKeypoints(spec, text.size, **sizes)
            seen = self.vision.width
        self._columns = spec.state_columns(config.state, "policy.backbone.state")
        self.mlp = FiLMBlock(seen + len(self._columns), text.size, config.hidden)
        self.width = seen + len(self._columns) + text.size + config.hidden
        self._jitter, self._estimates = config.jitter, seen if self.estimator() else 0

    def encode(self, observation: Observation) -> Tensors:
        if isinstance(self.vision, KeypointEstimator):
            inputs = self.vision.inputs(observation)
            return {"text": inputs["text"], "estimate": self.vision(inputs)}
        maps = self.vision.encode(observation) if self.vision else {}
        return {"text": self.text(observation.instructions), **maps}

    def forward(self, encoded: Tensors) -> Tensor:
        return self.with_penalty(encoded)[0]

    def with_penalty(self, encoded: Tensors) -> tuple[Tensor, Tensor | None]:
        known, penalty = [encoded["estimate"]] if "estimate" in encoded else [], None
        known.append(columns_of(encoded["state"], self._columns))
        if isinstance(self.vision, PretrainedKeypoints):
            known.append(self.vision(encoded))
        elif isinstance(self.vision, ColourKeypoints):
            positions, penalty = self.vision(encoded)
            known.append(positions)
        inputs, text = torch.cat(known, -1), encoded["text"]
        return torch.cat([inputs, text, self.mlp(inputs, text)], -1), penalty

    def compact(self, encoded: Tensors) -> Tensor:
        if not self._estimates:
            return self(encoded)
        return torch.cat([encoded["estimate"], encoded["text"]], -1)

    @property
    def compact_width(self) -> int:
        return self._estimates + self.text.size if self._estimates else self.width

    def augment(self, encoded: Tensors) -> Tensors:
        noisy: Tensors = {
            key: encoded[key] + self._jitter * torch.randn_like(encoded[key])
            for key in ("estimate", "state")
            if key in encoded
        }
        if isinstance(self.vision, PretrainedKeypoints | ColourKeypoints):
            noisy |= self.vision.augment(encoded)
        return encoded | noisy

    def fit_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        self.text.fit(paraphrases)

    def read_ahead(self, instructions: Sequence[str]) -> None:
        self.text.read_ahead(instructions)

    def estimator(self) -> StateEstimator | None:
        return self.vision if isinstance(self.vision, StateEstimator) else None
