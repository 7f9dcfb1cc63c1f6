"""The plain backbone: nothing pretrained and nothing grounded, so it suits any simulator.

It learns end to end, from the state, from a small network on each camera, and from the instruction.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn

from vla.backbones.backbone import Backbone, BackboneConfig
from vla.backbones.hashed_words import CODE, HashedWords
from vla.config import Positive
from vla.observation import Observation
from vla.policy import Tensors
from vla.spec import Spec
from vla.transfer import columns_of, send


@dataclass
class PlainConfig(BackboneConfig):
    channels: Annotated[int, Positive] = 32
    """Channels of each camera's network, which is also its number of keypoints."""
    state: tuple[str, ...] | None = None
    """The state fields that the policy reads. By default, all."""

    def build(self, spec: Spec) -> "PlainBackbone":
        return PlainBackbone(self, spec)


class PlainBackbone(Backbone):
    def __init__(self, config: PlainConfig, spec: Spec) -> None:
        super().__init__()
        self._cameras = [camera.name for camera in spec.cameras]
        self._columns = spec.state_columns(config.state, "policy.backbone.state")
        self.words = HashedWords()
        self.eyes = nn.ModuleList(_SpatialSoftmax(config.channels) for _ in self._cameras)
        self.width = len(self._columns) + CODE + 2 * config.channels * len(self._cameras)

    def encode(self, observation: Observation) -> Tensors:
        words = self.words(observation.instructions)
        images = {f"image_{name}": observation.images[name] for name in self._cameras}
        return {"words": send(words, observation.state.device), **images}

    def forward(self, encoded: Tensors) -> Tensor:
        words = encoded["words"]
        encoders = zip(self._cameras, self.eyes, strict=True)
        seen = [encoder(encoded[f"image_{name}"], words) for name, encoder in encoders]
        return torch.cat([columns_of(encoded["state"], self._columns), words, *seen], -1)


class _SpatialSoftmax(nn.Module):
    """A small network with FiLM from the instruction, and a spatial softmax of each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, channels, 6, stride=4, padding=2),
            nn.SiLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.GroupNorm(1, channels),
        )
        self.film = nn.Linear(CODE, 2 * channels)
        self.maps = nn.Conv2d(channels, channels, 1, bias=False)

    def forward(self, images: Tensor, words: Tensor) -> Tensor:
        gain, shift = self.film(words)[..., None, None].chunk(2, 1)
        features = self.stem(images.permute(0, 3, 1, 2) / 127.5 - 1)
        maps = self.maps(nn.functional.silu(features * (1 + gain) + shift))
        weights = maps.flatten(2).softmax(-1)
        axes = (torch.linspace(-2, 2, side, device=maps.device) for side in maps.shape[2:])
        return (weights @ torch.cartesian_prod(*axes)).flatten(1)
