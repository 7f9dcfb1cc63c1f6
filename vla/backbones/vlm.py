"""A backbone over a pretrained vision-language model: frozen, with LoRA, or trained whole.

Learned queries pool the model's tokens into a summary. With few demonstrations that is not enough,
so a keypoint detector (`locator`) can be pretrained on the model's patches and text tokens.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

import torch
from torch import Tensor, nn

from vla.backbones.backbone import Backbone, BackboneConfig
from vla.backbones.keypoint_detector import KeypointDetector, PatchStem
from vla.backbones.relative_positions import DetectorConfig, RelativePositions
from vla.backbones.transformer import VisionLanguageModel
from vla.config import Positive
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import Grounder, Tensors, nest, unnest
from vla.pretrained.source import absolute_source, locate
from vla.pretrained.tuning import Tuning
from vla.spec import Spec

_QUERIES = 4


@dataclass
class LocatorConfig(DetectorConfig):
    depth: Annotated[int, Positive] = 3
    """The vision tower's layer that the detector reads. Early layers localise objects best."""


@dataclass
class VLMConfig(BackboneConfig):
    source: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    """The vision-language model: its name on the Hugging Face Hub, or a folder."""
    revision: str | None = None
    """The model's branch, tag or commit on the Hub."""
    image_size: Annotated[int | None, Positive] = None
    """Side length that frames are resized to, in pixels. By default, the model's own."""
    layers: Annotated[int | None, Positive] = None
    """How many of the language model's first layers to keep. By default, all."""
    text_tokens: Annotated[int, Positive] = 32
    """The most tokens that an instruction may have."""
    summary: Annotated[int, Positive] = 64
    """Output size of each of the four attention queries that pool the model's tokens."""
    tuning: Tuning = field(default_factory=Tuning)
    tune_vision: bool = False
    """Whether `tuning.mode` covers the vision tower too. If not, its output is cached."""
    locator: LocatorConfig | None = None
    """Pretrain a keypoint detector. Imitation then uses it alone, and RL adds the pooled tokens."""

    def __post_init__(self) -> None:
        self.source = absolute_source(self.source)
        if self.locator and (self.tune_vision or self.tuning.mode == "full"):
            raise HoneError(
                "The locator (keypoint detector) reads the pretrained weights, which tune_vision "
                "and tuning.mode=full would change. Set locator=null, or tuning.mode=lora."
            )

    def build(self, spec: Spec) -> "VLMBackbone":
        return VLMBackbone(self, spec)

    def fetch(self) -> list[str]:
        return [str(locate(self.source, self.revision))]


class AttentionPool(nn.Module):
    """Tokens [B, L, D] to [B, _QUERIES * size], by attention."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.attention, self.value = nn.Linear(width, _QUERIES), nn.Linear(width, size)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        tokens = nn.functional.layer_norm(tokens.float(), tokens.shape[-1:])
        weights = self.attention(tokens).masked_fill(mask[..., None] == 0, -torch.inf).softmax(1)
        return self.value(weights.mT @ tokens).flatten(1)


class VLMBackbone(Backbone):
    def __init__(self, config: VLMConfig, spec: Spec) -> None:
        super().__init__()
        if not spec.cameras:
            raise HoneError("A vision-language model needs a camera. Name one in sim.cameras.")
        self._config, self._frozen = config, config.tuning.mode == "frozen"
        self.vlm = VisionLanguageModel(
            locate(config.source, config.revision),
            spec.cameras,
            config.tuning,
            tune_vision=config.tune_vision and not self._frozen,
            layers=config.layers,
            image_size=config.image_size,
            text_tokens=config.text_tokens,
        )
        self.pool = AttentionPool(self.vlm.width, config.summary)
        self.locator: KeypointDetector | None = None
        self.width = _QUERIES * config.summary + spec.state_size
        if config.locator:
            self.locator = _detector(config.locator, self.vlm, spec)
            self._positions = RelativePositions(config.locator, spec)
            # Zero at first, or the summary would let it memorise a few demonstrations.
            self.gate = nn.Parameter(torch.zeros(_QUERIES * config.summary))
            self.width = len(self.gate) + self._positions.width

    def encode(self, observation: Observation) -> Tensors:
        settings = self._config.locator
        inputs, patches = self.vlm.prepare(observation, settings.depth if settings else None)
        encoded = {"mask": inputs["attention_mask"].bool()}
        encoded |= {"tokens": self.vlm(inputs)} if self._frozen else nest("inputs", inputs)
        if self.locator is not None:
            seen = dict(zip(self.locator.cameras, patches.unbind(1), strict=True))
            patched = Observation(seen, observation.state, observation.instructions)
            encoded |= self.locator(patched)
        return encoded

    def forward(self, encoded: Tensors) -> Tensor:
        if self.locator is None:
            return torch.cat([self._summary(encoded), encoded["state"]], -1)
        positions = self._positions(encoded)
        if "mask" not in encoded:  # As `augment` leaves it.
            return nn.functional.pad(positions, (0, len(self.gate)))
        return torch.cat([positions, self.gate * self._summary(encoded)], -1)

    def augment(self, encoded: Tensors) -> Tensors:
        return encoded if self.locator is None else self._positions.jitter(encoded)

    def grounder(self) -> Grounder | None:
        return self.locator

    def _summary(self, encoded: Tensors) -> Tensor:
        tokens = encoded["tokens"] if self._frozen else self.vlm(unnest("inputs", encoded))
        return self.pool(tokens, encoded["mask"])


def _detector(config: LocatorConfig, vlm: VisionLanguageModel, spec: Spec) -> KeypointDetector:
    if not vlm.separable:
        raise HoneError("A locator needs a SmolVLM, Idefics3 or LLaVA model. Set locator=null.")
    to_patches = partial(vlm.patches, depth=config.depth)
    count, width = to_patches(torch.zeros(1, 8, 8, 3, dtype=torch.uint8)).shape[1:]
    stems = (PatchStem(math.isqrt(count), width, config.channels) for _ in spec.cameras)
    return KeypointDetector(spec, config, vlm.words, vlm.width, stems, to_patches)
