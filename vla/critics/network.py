"""The learned critic (after VLAC, arXiv 2509.15937): what remains to be done, and if nothing does.

It gives each frame the logarithm of the work that remains, R. The signed progress from one frame
to another is 1 - R' / R, the share of what remained that was done. So two equal frames give 0, a
reversed pair undoes its own, and no way between two frames adds up to more than any other.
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
    """Evenly spaced frames of a reference episode that it can be shown."""
    progress: bool = True
    """Without, it is a success classifier, whose progress is its probability."""

    def build(self, spec: Spec) -> "CriticNetwork":
        return CriticNetwork(self, spec)


class CriticNetwork(nn.Module):
    calibration: Tensor
    """The slope and the shift that make a logit of `forward` a true one."""
    threshold: Tensor

    def __init__(self, config: NetworkConfig, spec: Spec) -> None:
        super().__init__()
        self.config, self.spec, width = config, spec, config.width
        self.sight = frame_encoder(config.backbone.build(spec), spec)
        self.trunk = mlp(self.sight.width, (width,), width)
        self.key = nn.Linear(width, _KEY, bias=False)
        self.hint = nn.Linear(_KEY + 2, width)
        self.head = nn.Sequential(nn.SiLU(), mlp(width, (width,), 2, last_gain=0.1))
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))
        self.register_buffer("threshold", torch.tensor(0.5))

    @property
    def device(self) -> torch.device:
        return self.threshold.device

    def embed(self, encoded: Tensors) -> Tensor:
        """[B, width]."""
        return self.trunk(self.sight(encoded))

    def attend_to_reference(self, embedded: Tensor, reference: Tensor) -> Tensor:
        """What to add to `embedded` [B, width], given a reference's frames [B, K, width] in order.

        Each frame is told how far along the most alike of them is, and how it differs from that.
        """
        apart = self.key(embedded)[:, None] - self.key(reference)
        distance = apart.square().mean(-1, keepdim=True)
        along = torch.linspace(-1, 1, reference.shape[1], device=self.device)[:, None]
        told = torch.cat([apart, distance.log1p(), along.expand_as(distance)], -1)
        return self.hint(((-distance).softmax(1) * told).sum(1))

    def forward(self, embedded: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithm of what remains, and the logit of done: [B] each."""
        remains, done = self.head(embedded).unbind(-1)
        return remains, done

    def done_probability(self, logit: Tensor) -> Tensor:
        slope, shift = self.calibration.tolist()
        return (slope * logit + shift).sigmoid()


def progress(before: Tensor, after: Tensor) -> Tensor:
    """Signed, from one frame to another, given the logarithms of what remains at each."""
    return -torch.expm1((after - before).clamp(max=20))
