"""What a head is told of the things that a locator has found."""

from dataclasses import dataclass, field
from typing import Annotated

import torch
from torch import Tensor

from vla.backbones import orientation
from vla.config import NonNegative, Positive
from vla.policy import Tensors
from vla.spec import Spec

_FAR, _NEAR = 0.1, 0.03
"""The lengths (m) on which the head sees gaps: one to travel by, one to line up by."""


@dataclass
class DetectorConfig:
    things: Annotated[int, Positive] = 2
    """The most objects that an instruction names. Any task may name fewer."""
    channels: Annotated[int, Positive] = 32
    """Of each camera's convolutions."""
    head_state: tuple[str, ...] | None = None
    """The state fields that the head reads; the vision reads them all. By default, not the tool's
    position, by which a few demonstrations would be learned by rote, nor a locked rotation."""
    offset_jitter: Annotated[float, NonNegative] = 0.008
    """Noise (m) on where things seem to be, in imitation. A smooth policy is easier to improve."""
    state_jitter: Annotated[float, NonNegative] = 0.3
    """The same for the state, in standard deviations."""
    skills: Annotated[int, NonNegative] = field(default=0, kw_only=True)
    """How many kinds of task there are to tell apart, such as lifting and pushing. With 0 the head
    is told only where the named things are, which is enough for one kind."""
    turns: bool = field(default=False, kw_only=True)
    """Find how each thing is turned too, and tell the head of gaps down to a millimetre."""


class RelativePositions:
    def __init__(self, config: DetectorConfig, spec: Spec) -> None:
        names, turns = config.head_state, "rad" in spec.action.units
        if names is None:
            hidden = {"tool_position"} | (set() if turns else {"tool_quaternion"})
            names = tuple(field.name for field in spec.state if field.name not in hidden)
        self._columns = sorted(set(spec.state_columns(names, "head_state")))
        self._stds = {"offsets": config.offset_jitter, "state": config.state_jitter}
        self.width = 8 * config.things + len(self._columns) + config.skills
        self.width += orientation.width(config.things) * config.turns

    def __call__(self, encoded: Tensors) -> Tensor:
        """The gaps from the gripper to the first thing, and from each thing to the next."""
        offsets = encoded["offsets"]
        gaps = torch.cat([offsets[:, :1], offsets.diff(dim=1)], 1)
        distances = torch.stack([gaps.norm(dim=-1), gaps[..., :2].norm(dim=-1)], -1)
        closeness = 3 * (-distances / _NEAR).exp() - 1  # Tells "in hand" from "just missed".
        seen = torch.cat([gaps / _FAR, (gaps / _NEAR).tanh(), closeness], -1).flatten(1)
        skill = [3 * encoded["skill"]] if "skill" in encoded else []
        fine = [orientation.features(encoded, gaps)] if "headings" in encoded else []
        return torch.cat([seen, encoded["state"][:, self._columns], *skill, *fine], -1)

    def jitter(self, encoded: Tensors) -> Tensors:
        """What the locator gave and the state alone, with noise."""
        noisy = {k: encoded[k] + s * torch.randn_like(encoded[k]) for k, s in self._stds.items()}
        return noisy | {key: encoded[key] for key in encoded.keys() & {"skill", "headings", "tilt"}}
