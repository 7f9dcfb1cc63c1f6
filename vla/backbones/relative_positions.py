"""The head's input features, from the positions of the objects that a keypoint detector found."""

from dataclasses import dataclass, field
from typing import Annotated

import torch
from torch import Tensor

from vla.backbones import orientation
from vla.config import IF_SET, NonNegative, Positive
from vla.policy import Tensors
from vla.spec import Spec
from vla.transfer import columns_of

_FAR, _NEAR = 0.1, 0.03
"""The two scales of relative positions, in m: one for reaching, and one for aligning."""


@dataclass
class DetectorConfig:
    things: Annotated[int, Positive] = 2
    """The most objects that an instruction names. Any task may name fewer."""
    channels: Annotated[int, Positive] = 32
    """Channels of each camera's convolutions."""
    head_state: tuple[str, ...] | None = None
    """State fields that the head reads; the vision reads all. By default, all but the tool's
    position, which invites overfitting to a few demonstrations, and a rotation that is locked."""
    offset_jitter: Annotated[float, NonNegative] = 0.008
    """Standard deviation of the noise on object positions in imitation, in m. It helps later RL."""
    state_jitter: Annotated[float, NonNegative] = 0.3
    """Noise on the robot's state in imitation, in standard deviations of the state."""
    skills: Annotated[int, NonNegative] = 0
    """Number of task types to classify, such as lifting and pushing. With 0 the head gets only the
    objects' positions, which is enough for one type."""
    turns: bool = False
    """Also estimate each object's yaw, and give the head positions at millimetre resolution."""
    all_pairs: bool = field(default=False, kw_only=True, metadata=IF_SET)
    """Give the head each object's position from the gripper and from every other, as a task that
    handles several needs. Otherwise it gets each only from the one before."""


class RelativePositions:
    def __init__(self, config: DetectorConfig, spec: Spec) -> None:
        names, turns = config.head_state, "rad" in spec.action.units
        if names is None:
            hidden = {"tool_position"} | (set() if turns else {"tool_quaternion"})
            names = tuple(field.name for field in spec.state if field.name not in hidden)
        self._columns = sorted(set(spec.state_columns(names, "head_state")))
        self._stds = {"offsets": config.offset_jitter, "state": config.state_jitter}
        self._gaps = range(2, config.things + 1) if config.all_pairs else range(0)
        pairs = config.things + sum(config.things + 1 - gap for gap in self._gaps)
        self.width = 8 * pairs + len(self._columns) + config.skills
        self.width += orientation.width(config.things) * config.turns

    def __call__(self, encoded: Tensors) -> Tensor:
        """Positions of the first object from the gripper, and of each other from the one before."""
        offsets = encoded["offsets"]
        deltas = chain = torch.cat([offsets[:, :1], offsets.diff(dim=1)], 1)
        if self._gaps:
            points = torch.cat([torch.zeros_like(offsets[:, :1]), offsets], 1)
            deltas = torch.cat([chain, *(points[:, n:] - points[:, :-n] for n in self._gaps)], 1)
        distances = torch.stack([deltas.norm(dim=-1), deltas[..., :2].norm(dim=-1)], -1)
        closeness = 3 * (-distances / _NEAR).exp() - 1  # Tells "in hand" from "just missed".
        seen = torch.cat([deltas / _FAR, (deltas / _NEAR).tanh(), closeness], -1).flatten(1)
        skill = [3 * encoded["skill"]] if "skill" in encoded else []
        fine = [orientation.features(encoded, chain)] if "headings" in encoded else []
        return torch.cat([seen, columns_of(encoded["state"], self._columns), *skill, *fine], -1)

    def jitter(self, encoded: Tensors) -> Tensors:
        """Only the detector's output and the state, with noise."""
        noisy = {k: encoded[k] + s * torch.randn_like(encoded[k]) for k, s in self._stds.items()}
        return noisy | {key: encoded[key] for key in encoded.keys() & {"skill", "headings", "tilt"}}
