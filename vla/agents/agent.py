"""The small network that off-policy RL trains. It may correct a base, steer one, or act alone.

Its input at a decision is a row of named tensors, which the replay buffer keeps:
"state"; the base's "features", or what its own encoder's frozen part gives, under "encoded/";
and for a residual, the action that the base "proposed". A "choice" is an action scaled to [-1, 1].
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vla import stored
from vla.agents.coding import ActionNormalizer
from vla.backbones.backbone import BackboneConfig
from vla.config import Positive
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.layers import bottleneck, layer_norm_mlp
from vla.observation import Observation
from vla.policy import Policy, Tensors, nest, unnest
from vla.spec import Spec
from vla.transforms import StandardizeState

if TYPE_CHECKING:
    from vla.agents.adapted import Adapted, AdaptedConfig

_MAX_FEATURES = 128
"""A base's features that are wider than this are projected down to it."""
_LOG_STD = (-5.0, 1.0)


@dataclass(frozen=True)
class AgentShape:
    """All that an agent must know of what it is built around. A learner never loads the base."""

    spec: Spec
    encoder: BackboneConfig | None
    features: int
    """The width of the base's features, which are the input if there is no encoder."""
    chunk: int
    """The base's chunk length."""


@dataclass
class AgentConfig(ABC):
    needs_base: ClassVar[bool] = True
    chooses_actions: ClassVar[bool] = True
    """Whether it outputs actions, not noise, so that it can learn from demonstrations."""

    hidden: tuple[Annotated[int, Positive], ...] = (128, 128)
    """Widths of the actor's hidden layers."""
    std: Annotated[float, Positive] = 0.4
    """Standard deviation of exploration, before the tanh. `algo.target_entropy` then adapts it."""
    state: tuple[str, ...] | None = None
    """State fields that the actor and Q-functions read beside the features. By default, all."""

    @abstractmethod
    def build(self, shape: AgentShape) -> "Agent": ...

    @abstractmethod
    def around(self, config: "AdaptedConfig", base: Policy | None, spec: Spec) -> "Adapted":
        """The policy that `base` and such an agent make."""


class Agent(nn.Module):
    """The actor: a tanh-squashed Gaussian. Its mean starts out as exactly zero."""

    def __init__(self, config: AgentConfig, shape: AgentShape, size: int, extra: int = 0) -> None:
        """It outputs `size` numbers in [-1, 1]. `context` adds `extra` numbers to its input."""
        super().__init__()
        spec, self.size, self._log_std = shape.spec, size, math.log(config.std)
        self.state_norm = StandardizeState(spec)
        self.action_norm = ActionNormalizer(spec.action)
        self._columns = spec.state_columns(config.state, "algo.agent.state")
        self.encoder = shape.encoder.build(spec) if shape.encoder else None
        if self.encoder and self.encoder.grounder():
            raise HoneError("That encoder must be grounded first. Make it the policy's backbone.")
        width = self.encoder.width if self.encoder else shape.features
        self.narrow: nn.Module = nn.Identity()
        if not self.encoder and width > _MAX_FEATURES:
            self.narrow = nn.Sequential(nn.LayerNorm(width), bottleneck(width, _MAX_FEATURES))
            width = _MAX_FEATURES
        self.width = width + len(self._columns)
        """The width of `embed`'s output."""
        self.q_input_width = self.width + extra + size
        self.actor = layer_norm_mlp(self.width + extra, config.hidden, 2 * size)
        self.gripper: nn.Module | None = None
        """The Q-values of a discrete gripper's low and high command, if that is not in `size`."""

    def fit_demonstrations(self, episodes: Sequence[Episode]) -> None:
        self.state_norm.fit(torch.from_numpy(np.concatenate([e.states for e in episodes])))
        self.action_norm.fit([episode.actions for episode in episodes])

    def observe(self, observation: Observation) -> Tensors:
        """The row, but for what the base adds to it."""
        encoded = self.encoder.encode(observation) if self.encoder else {}
        return {"state": observation.state, **nest("encoded", encoded)}

    def embed(self, row: Tensors) -> Tensor:
        """[B, width]. The Q-functions share it, and only their loss trains it."""
        state = self.state_norm(row["state"])
        if self.encoder:
            features = self.encoder(unnest("encoded", row) | {"state": state})
        else:
            features = self.narrow(row["features"])
        return torch.cat([features, state[:, self._columns]], -1)

    def distribution(self, embedding: Tensor, row: Tensors) -> tuple[Tensor, Tensor]:
        """The Gaussian's mean and log standard deviation, [B, size] each."""
        mean, log_std_offset = self.actor(self.context(embedding, row)).chunk(2, -1)
        return mean, (self._log_std + log_std_offset).clamp(*_LOG_STD)

    def context(self, embedding: Tensor, row: Tensors) -> Tensor:
        return embedding

    def choice(self, sample: Tensor, row: Tensors) -> Tensor:
        """The action for a sample of the Gaussian, in [-1, 1]."""
        return sample.tanh()

    def q_input(self, embedding: Tensor, row: Tensors, choice: Tensor) -> Tensor:
        """A Q-function's input for the action `choice`: [B, `q_input_width`]."""
        return torch.cat([self.context(embedding, row), choice], -1)

    def sample(self, embedding: Tensor, row: Tensors, noise: Tensor, *, explore: bool) -> Tensor:
        """The sample for `noise` [B, size], or the mean."""
        mean, log_std = self.distribution(embedding, row)
        return mean + log_std.exp() * noise if explore else mean

    def encoder_parameters(self) -> list[nn.Parameter]:
        """The trainable parameters of `embed`."""
        parts = (self.narrow, self.encoder or nn.Identity())
        return [p for part in parts for p in part.parameters() if p.requires_grad]

    def weights(self) -> Tensors:
        """Its weights and statistics, without those of a pretrained encoder."""
        return stored.own(self)

    def load_weights(self, weights: Tensors) -> None:
        self.load_state_dict(self.state_dict() | weights)


def log_density(sample: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """[B]: the log-density of tanh(sample), where sample = mean + std * noise."""
    gaussian = -(noise.square() + math.log(2 * math.pi)) / 2 - log_std
    return (gaussian - 2 * (math.log(2) - sample - functional.softplus(-2 * sample))).sum(-1)
