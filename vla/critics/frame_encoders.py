"""A policy's kind of backbone as a critic's: it sees pictures and words, and never the state."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.backbones.backbone import Backbone
from vla.backbones.keypoint_detector import KeypointDetector
from vla.layers import bottleneck
from vla.observation import Observation
from vla.policy import Tensors
from vla.spec import Spec
from vla.transforms import Standardize

_THUMBNAIL, _GIST = 8, 16
"""The side that each frame is shrunk to, and the numbers that are made of them all."""
_NOISE = 0.2, 0.3
"""Noise on the sightings and on the thumbnail. Without, successes are learned by heart."""


class FrameEncoder(nn.Module, ABC):
    backbone: Backbone
    width: int

    @abstractmethod
    def encode(self, images: Tensors, instructions: Sequence[Sequence[str]]) -> list[Tensors]:
        """The frozen part: B frames of each camera, under each of some lists of B instructions."""

    @abstractmethod
    def forward(self, encoded: Tensors) -> Tensor:
        """[B, width]."""

    def augment(self, encoded: Tensors) -> Tensors:
        """A random variant to train on."""
        return self.backbone.augment(encoded)

    def fit_statistics(self, encoded: Tensors) -> None:
        """Set the normalisation."""


class BackboneEncoder(FrameEncoder):
    """All of the backbone, with a state of zeros."""

    def __init__(self, backbone: Backbone, spec: Spec) -> None:
        super().__init__()
        self.backbone, self.width, self._state_size = backbone, backbone.width, spec.state_size

    @torch.no_grad()
    def encode(self, images: Tensors, instructions: Sequence[Sequence[str]]) -> list[Tensors]:
        some = next(iter(images.values()))
        state = torch.zeros(len(some), self._state_size, device=some.device)
        seen = (Observation(images, state, list(words)) for words in instructions)
        return [self.backbone.encode(own) | {"state": state} for own in seen]

    def forward(self, encoded: Tensors) -> Tensor:
        return self.backbone(encoded)


class KeypointEncoder(FrameEncoder):
    """Where a grounded locator's eyes find the named things; its last layers need the state.

    A thumbnail tells the rest, such as how far the fingers are apart.
    """

    def __init__(self, backbone: Backbone, locator: KeypointDetector) -> None:
        super().__init__()
        self.backbone, self._cameras = backbone.requires_grad_(False), locator.cameras
        self._detect, pixels = locator.detect, 3 * _THUMBNAIL**2 * len(locator.cameras)
        self.norm, self.gist = Standardize(locator.detection_size), bottleneck(pixels, _GIST)
        self.width = locator.detection_size + _GIST

    @torch.no_grad()
    def encode(self, images: Tensors, instructions: Sequence[Sequence[str]]) -> list[Tensors]:
        frames = (images[name].permute(0, 3, 1, 2).float() for name in self._cameras)
        small = [functional.adaptive_avg_pool2d(own, _THUMBNAIL).flatten(1) for own in frames]
        thumbnail = torch.cat(small, 1) / 64 - 2
        found = self._detect(images, instructions).unbind(1)
        return [{"sightings": own, "thumbnail": thumbnail} for own in found]

    def forward(self, encoded: Tensors) -> Tensor:
        return torch.cat([self.norm(encoded["sightings"]), self.gist(encoded["thumbnail"])], -1)

    def augment(self, encoded: Tensors) -> Tensors:
        found, small = encoded["sightings"], encoded["thumbnail"]
        return {
            "sightings": found + _NOISE[0] * self.norm.scale * torch.randn_like(found),
            "thumbnail": small + _NOISE[1] * torch.randn_like(small),
        }

    def fit_statistics(self, encoded: Tensors) -> None:
        self.norm.fit(encoded["sightings"])


def frame_encoder(backbone: Backbone, spec: Spec) -> FrameEncoder:
    locator = backbone.grounder()
    return (
        KeypointEncoder(backbone, locator)
        if isinstance(locator, KeypointDetector)
        else BackboneEncoder(backbone, spec)
    )
