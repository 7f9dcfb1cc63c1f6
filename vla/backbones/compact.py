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
from vla.config import NonNegative, Positive
from vla.observation import Observation
from vla.policy import Grounder, Tensors
from vla.spec import Spec

_FAR, _NEAR = 0.1, 0.03
"""The lengths (m) on which the head sees gaps: one to travel by, one to line up by."""


@dataclass
class CompactConfig(BackboneConfig):
    text_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A BERT-like encoder: its name on the Hugging Face Hub, or a folder."""
    things: Annotated[int, Positive] = 2
    """How many things an instruction names."""
    channels: Annotated[int, Positive] = 32
    """Of each camera's convolutions."""
    head_state: tuple[str, ...] | None = None
    """The state fields that the head reads; the vision reads them all. By default, not the tool's
    position, by which a few demonstrations would be learned by rote, nor a locked rotation."""
    offset_jitter: Annotated[float, NonNegative] = 0.008
    """Noise (m) on where things seem to be, in imitation. A smooth policy is easier to improve."""
    state_jitter: Annotated[float, NonNegative] = 0.3
    """The same for the state, in standard deviations."""

    def build(self, spec: Spec) -> "CompactBackbone":
        return CompactBackbone(self, spec)


class CompactBackbone(Backbone):
    def __init__(self, config: CompactConfig, spec: Spec) -> None:
        super().__init__()
        self._config, self._state_columns = config, _columns(spec, config.head_state)
        self.locator = Locator(spec, config.text_model, config.things, config.channels)
        self.locator.requires_grad_(False).eval()
        self.width = 8 * config.things + len(self._state_columns)

    def encode(self, observation: Observation) -> Tensors:
        return {"offsets": self.locator(observation)}

    def forward(self, encoded: Tensors) -> Tensor:
        """The gaps from the gripper to the first thing, and from each thing to the next."""
        offsets = encoded["offsets"]
        gaps = torch.cat([offsets[:, :1], offsets.diff(dim=1)], 1)
        distances = torch.stack([gaps.norm(dim=-1), gaps[..., :2].norm(dim=-1)], -1)
        closeness = 3 * (-distances / _NEAR).exp() - 1  # Tells "in hand" from "just missed".
        seen = torch.cat([gaps / _FAR, (gaps / _NEAR).tanh(), closeness], -1).flatten(1)
        return torch.cat([seen, encoded["state"][:, self._state_columns]], -1)

    def augment(self, encoded: Tensors) -> Tensors:
        spreads = {"offsets": self._config.offset_jitter, "state": self._config.state_jitter}
        return {k: encoded[k] + std * torch.randn_like(encoded[k]) for k, std in spreads.items()}

    def grounder(self) -> Grounder:
        return self.locator


def _columns(spec: Spec, names: tuple[str, ...] | None) -> list[int]:
    """Where the fields `names` lie in the state vector."""
    if names is None:
        hidden = {"tool_position"} | (set() if "rad" in spec.action.units else {"tool_quaternion"})
        names = tuple(field.name for field in spec.state if field.name not in hidden)
    return sorted(set(spec.state_columns(names, "head_state")))
