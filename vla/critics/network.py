"""The reward critic's network (after VLAC, arXiv 2509.15937): predicts progress and done.

It predicts the logarithm of the remaining work R for each frame. The signed progress between two
frames is 1 - R' / R, the fraction of the remaining work that was done. So equal frames give 0, a
reversed pair cancels, and every path between two frames adds up to the same progress.
"""

from dataclasses import dataclass, field
from typing import Annotated

import torch
from torch import Tensor, nn

from vla.backbones.backbone import BackboneConfig
from vla.backbones.vision import VisionConfig
from vla.config import NonNegative, Positive
from vla.critics.frame_encoders import frame_encoder
from vla.layers import mlp
from vla.policy import Tensors
from vla.spec import Spec

_KEY = 32


@dataclass
class NetworkConfig:
    backbone: BackboneConfig = field(default_factory=VisionConfig)
    width: Annotated[int, Positive] = 128
    reference_frames: Annotated[int, NonNegative] = 8
    """Evenly spaced frames of a reference episode that it can be conditioned on."""
    progress: bool = True
    """If false, it is a success classifier, whose progress is its done probability."""

    def build(self, spec: Spec) -> "CriticNetwork":
        return CriticNetwork(self, spec)


class CriticNetwork(nn.Module):
    def __init__(self, config: NetworkConfig, spec: Spec) -> None:
        super().__init__()
        self.config, self.spec, width = config, spec, config.width
        self.sight = frame_encoder(config.backbone.build(spec), spec)
        self.trunk = mlp(self.sight.width, (width,), width)
        self.key = nn.Linear(width, _KEY, bias=False)
        self.hint = nn.Linear(_KEY + 2, width)
        self.head = nn.Sequential(nn.SiLU(), mlp(width, (width,), 2, last_gain=0.1))
        self.calibration = nn.Buffer(torch.tensor([1.0, 0.0]))
        """Platt scaling's slope and intercept, for the done logit of `forward`."""
        self.threshold = nn.Buffer(torch.tensor(0.5))

    @property
    def device(self) -> torch.device:
        return self.threshold.device

    def embed(self, encoded: Tensors) -> Tensor:
        """[B, width]."""
        return self.trunk(self.sight(encoded))

    def attend_to_reference(self, embedded: Tensor, reference: Tensor) -> Tensor:
        """What to add to `embedded` [B, width], given a reference's frames [B, K, width] in order.

        Each frame attends to the most similar of them: to its time, and to how the two differ.
        """
        difference = self.key(embedded)[:, None] - self.key(reference)
        distance = difference.square().mean(-1, keepdim=True)
        along = torch.linspace(-1, 1, reference.shape[1], device=self.device)[:, None]
        context = torch.cat([difference, distance.log1p(), along.expand_as(distance)], -1)
        return self.hint(((-distance).softmax(1) * context).sum(1))

    def forward(self, embedded: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithm of the remaining work, and the done logit: [B] each."""
        remaining, done = self.head(embedded).unbind(-1)
        return remaining, done

    def done_probability(self, logit: Tensor) -> Tensor:
        slope, shift = self.calibration.tolist()
        return (slope * logit + shift).sigmoid()


def progress(before: Tensor, after: Tensor) -> Tensor:
    """Signed progress between two frames, given the logarithm of the remaining work at each."""
    return -torch.expm1((after - before).clamp(max=20))
