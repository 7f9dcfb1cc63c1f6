"""The compact backbone: small enough to learn on a laptop.

Its vision is grounded on labelled still scenes and then frozen, which does for a small model what
pretraining does for a large one. The head is told where the named things seem to be.
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from vla.backbones.backbone import Backbone, BackboneConfig
from vla.backbones.locator import Locator
from vla.config import Positive
from vla.observation import Observation
from vla.policy import Grounder, Tensors
from vla.spec import Spec

_FAR, _NEAR = 0.1, 0.03
"""The lengths (m) on which the head sees offsets: one to travel by, one to line up by."""


@dataclass
class CompactConfig(BackboneConfig):
    text_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A BERT-like encoder: its name on the Hugging Face Hub, or a folder."""
    things: Annotated[int, Positive] = 2
    """How many things an instruction names."""
    channels: Annotated[int, Positive] = 32

    def build(self, spec: Spec) -> "CompactBackbone":
        return CompactBackbone(self, spec)


class CompactBackbone(Backbone):
    def __init__(self, config: CompactConfig, spec: Spec) -> None:
        super().__init__()
        self.locator = Locator(spec, config.text_model, config.things, config.channels)
        self.locator.requires_grad_(False).eval()
        self.width = 6 * config.things + spec.state_size

    def encode(self, observation: Observation) -> Tensors:
        return {"offsets": self.locator(observation).flatten(1)}

    def forward(self, encoded: Tensors) -> Tensor:
        offsets = encoded["offsets"]
        return torch.cat([offsets / _FAR, (offsets / _NEAR).tanh(), encoded["state"]], -1)

    def grounder(self) -> Grounder:
        return self.locator
