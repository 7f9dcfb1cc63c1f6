"""A frozen, pretrained image model, under a small network that learns where in a frame to look."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.backbones.backbone import Backbone, BackboneConfig
from vla.backbones.hashed_words import CODE, HashedWords
from vla.config import Positive
from vla.errors import HoneError
from vla.layers import bottleneck
from vla.observation import Observation
from vla.policy import Tensors
from vla.pretrained.borrowed import borrow
from vla.pretrained.models import PixelNormalizer, load_model
from vla.pretrained.source import absolute_source, locate
from vla.spec import Spec

_MAPS = 4
"""Learned spatial embeddings per channel."""


@dataclass
class VisionConfig(BackboneConfig):
    source: str = "facebook/dinov2-small"
    """One of transformers' ViTs or ResNets: its name on the Hugging Face Hub, or a folder."""
    revision: str | None = None
    """The model's branch, tag or commit on the Hub."""
    image_size: Annotated[int, Positive] = 112
    """Side length that frames are resized to, in pixels."""
    grid: Annotated[int, Positive] = 4
    """Side length, in cells, that the model's last feature map is pooled to before it is cached."""
    width: Annotated[int, Positive] = 64
    """Size of each camera's embedding."""

    def __post_init__(self) -> None:
        self.source = absolute_source(self.source)

    def build(self, spec: Spec) -> "VisionBackbone":
        return VisionBackbone(self, spec)

    def fetch(self) -> list[str]:
        return [str(locate(self.source, self.revision))]


class VisionBackbone(Backbone):
    def __init__(self, config: VisionConfig, spec: Spec) -> None:
        super().__init__()
        if not spec.cameras:
            raise HoneError("An image model needs a camera. Name one in sim.cameras.")
        self._config, self._cameras = config, [camera.name for camera in spec.cameras]
        self.model, settings = load_model(config.source, config.revision)
        borrow(self.model.requires_grad_(False))
        self._normalize = PixelNormalizer(settings)
        try:
            cells, channels = self._grid(torch.zeros(1, 8, 8, 3)).shape[1:]
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise HoneError(
                f"{config.source} gives no feature map for a frame of {config.image_size} pixels "
                f"({error}). Set image_size to the model's own, or choose a ViT or a ResNet."
            ) from error
        self.where = nn.Parameter(
            torch.randn(len(self._cameras), cells, channels, _MAPS) / cells**0.5
        )
        self.what = nn.ModuleList(bottleneck(channels * _MAPS, config.width) for _ in self._cameras)
        self.words = HashedWords()
        self.width = config.width * len(self._cameras) + CODE + spec.state_size

    @torch.no_grad()
    def encode(self, observation: Observation) -> Tensors:
        grids = torch.stack([self._grid(observation.images[name]) for name in self._cameras], 1)
        words = self.words(observation.instructions)
        return {"grids": grids.half(), "words": words.to(grids.device)}

    def forward(self, encoded: Tensors) -> Tensor:
        pooled = torch.einsum("bnpc,npcm->nbcm", encoded["grids"].float(), self.where).flatten(2)
        seen = [network(x) for network, x in zip(self.what, pooled, strict=True)]
        return torch.cat([*seen, encoded["words"], encoded["state"]], -1)

    def _grid(self, frames: Tensor) -> Tensor:
        """[B, cells, channels], each cell with zero mean and unit variance."""
        size, pixels = self._config.image_size, frames.permute(0, 3, 1, 2).float()
        pixels = functional.interpolate(pixels, (size, size), mode="bilinear", antialias=True)
        maps = self.model.eval()(pixel_values=self._normalize(pixels)).last_hidden_state
        if maps.ndim == 3:  # Tokens, of which the first few may be no patches.
            side = size // self.model.config.patch_size
            maps = maps[:, -(side**2) :].mT.unflatten(2, (side, side))
        cells = functional.adaptive_avg_pool2d(maps, self._config.grid).flatten(2).mT
        return functional.layer_norm(cells, cells.shape[-1:])
