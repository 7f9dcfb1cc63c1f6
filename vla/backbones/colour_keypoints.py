"""A spatial softmax over the pixels' own colours, for a few demonstrations and distinct objects.

The policy gets a few image positions and nothing else, so it cannot memorise whole scenes.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.observation import Observation
from vla.policy import Tensors
from vla.spec import Spec

_SIDE = 32
"""Frames are averaged down to at most this many cells a side."""
_GAIN = 0.05
"""The standard deviation by which augmentation scales each colour channel."""
_SHARPNESS = 0.003
"""The weight of the softmaxes' entropy in the loss, which makes each settle on one object."""


class ColourKeypoints(nn.Module):
    def __init__(self, spec: Spec, text_size: int, *, channels: int, keypoints: int) -> None:
        super().__init__()
        self._cells = {c.name: (min(c.height, _SIDE), min(c.width, _SIDE)) for c in spec.cameras}
        self._shape, self.width = (channels, keypoints), 2 * keypoints * len(self._cells)
        self.colours = nn.ModuleList(nn.Linear(3, channels) for _ in self._cells)
        self.queries = nn.ModuleList(
            nn.Linear(text_size, channels * keypoints) for _ in self._cells
        )

    def encode(self, observation: Observation) -> Tensors:
        """[B, 3, h, w] for each camera, from -2 to 2."""
        return {
            f"colours_{name}": functional.adaptive_avg_pool2d(
                observation.images[name].permute(0, 3, 1, 2) / 64 - 2, cells
            ).half()
            for name, cells in self._cells.items()
        }

    def forward(self, encoded: Tensors) -> tuple[Tensor, Tensor]:
        """The keypoints' positions [B, width], and a penalty [B] on their being diffuse."""
        positions, entropies = [], []
        for name, colours, queries in zip(self._cells, self.colours, self.queries, strict=True):
            pixels = encoded[f"colours_{name}"].flatten(2).mT.float()
            logits = colours(pixels).relu() @ queries(encoded["text"]).unflatten(1, self._shape)
            log_weights = logits.mT.log_softmax(-1)
            centres = ((2 * torch.arange(side) + 1) / side - 1 for side in self._cells[name])
            weights, grid = log_weights.exp(), torch.cartesian_prod(*centres).to(pixels)
            positions.append(4 * (weights @ grid).flatten(1))
            entropies.append(-(weights * log_weights).sum(-1).mean(-1))
        return torch.cat(positions, -1), _SHARPNESS * torch.stack(entropies).sum(0)

    def augment(self, encoded: Tensors) -> Tensors:
        """Random gains of the colour channels."""
        frames = {key: encoded[key].float() for key in (f"colours_{n}" for n in self._cells)}
        return {
            key: (own + 2) * (1 + _GAIN * torch.randn_like(own[..., :1, :1])) - 2
            for key, own in frames.items()
        }
