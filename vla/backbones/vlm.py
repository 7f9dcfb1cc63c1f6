"""A backbone over a pretrained vision-language model: frozen, with LoRA, or trained whole.

Learned queries pool the model's tokens into a summary. With few demonstrations that is not
enough, so a locator may be grounded on the model's own patches and words, as the compact one is.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

import torch
from torch import Tensor, nn

from vla.backbones.backbone import Backbone, BackboneConfig
from vla.backbones.keypoint_detector import HeatmapHead, KeypointDetector, PatchStem
from vla.backbones.relative_positions import DetectorConfig, RelativePositions
from vla.backbones.text_queries import TextQueries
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
    """The layer of the vision tower that it reads. Early ones know best where things are."""


@dataclass
class VLMConfig(BackboneConfig):
    source: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    """The model: its name on the Hugging Face Hub, or a folder."""
    revision: str | None = None
    """A branch, tag or commit on the Hub."""
    image_size: Annotated[int | None, Positive] = None
    """The side that frames are resized to. By default, the model's own."""
    layers: Annotated[int | None, Positive] = None
    """How many of the language model's first layers to keep. By default, all."""
    text_tokens: Annotated[int, Positive] = 32
    """The most that an instruction may have."""
    summary: Annotated[int, Positive] = 64
    """Numbers that each of the four queries draws from the model's tokens."""
    tuning: Tuning = field(default_factory=Tuning)
    tune_vision: bool = False
    """Whether `tuning.mode` covers the vision tower too. If not, its output is cached."""
    locator: LocatorConfig | None = None
    """Ground a locator first. Imitation then learns from it alone, and RL adds the summary."""

    def __post_init__(self) -> None:
        self.source = absolute_source(self.source)
        if self.locator and (self.tune_vision or self.tuning.mode == "full"):
            raise HoneError(
                "A locator reads the pretrained weights, which tune_vision and tuning.mode=full "
                "would change. Set locator=null, or tuning.mode=lora."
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
            self.locator, self._positions = (
                _locator(config.locator, self.vlm, spec),
                RelativePositions(config.locator, spec),
            )
            # Shut at first. A few demonstrations would be learned by rote from the summary.
            self.gate = nn.Parameter(torch.zeros(_QUERIES * config.summary))
            self.width = len(self.gate) + self._positions.width

    def encode(self, observation: Observation) -> Tensors:
        settings = self._config.locator
        inputs, patches = self.vlm.prepare(observation, settings.depth if settings else None)
        encoded = {"mask": inputs["attention_mask"].bool()}
        encoded |= {"tokens": self.vlm(inputs)} if self._frozen else nest("inputs", inputs)
        if self.locator is not None:
            seen = dict(zip(self.locator.cameras, patches.unbind(1), strict=True))
            looked_at = Observation(seen, observation.state, observation.instructions)
            encoded |= self.locator(looked_at)
        return encoded

    def forward(self, encoded: Tensors) -> Tensor:
        if self.locator is None:
            return torch.cat([self._summary(encoded), encoded["state"]], -1)
        gaps = self._positions(encoded)
        if "mask" not in encoded:  # As `augment` leaves it.
            return nn.functional.pad(gaps, (0, len(self.gate)))
        return torch.cat([gaps, self.gate * self._summary(encoded)], -1)

    def augment(self, encoded: Tensors) -> Tensors:
        return encoded if self.locator is None else self._positions.jitter(encoded)

    def grounder(self) -> Grounder | None:
        return self.locator

    def _summary(self, encoded: Tensors) -> Tensor:
        tokens = encoded["tokens"] if self._frozen else self.vlm(unnest("inputs", encoded))
        return self.pool(tokens, encoded["mask"])


def _locator(config: LocatorConfig, vlm: VisionLanguageModel, spec: Spec) -> KeypointDetector:
    if not vlm.separable:
        raise HoneError("A locator needs a SmolVLM, Idefics3 or LLaVA model. Set locator=null.")
    look = partial(vlm.patches, depth=config.depth)
    count, width = look(torch.zeros(1, 8, 8, 3, dtype=torch.uint8)).shape[1:]
    reader = TextQueries(
        vlm.words, vlm.width, config.things, len(spec.cameras), config.channels, config.skills
    )
    stems = (PatchStem(math.isqrt(count), width, config.channels) for _ in spec.cameras)
    eyes = [HeatmapHead(stem, stem.cells, config.channels) for stem in stems]
    return (
        KeypointDetector(spec, reader, eyes, look, turns=config.turns).requires_grad_(False).eval()
    )
