"""The small network that off-policy RL trains. It may correct a base, steer one, or act alone.

Its input at a decision is a row of named tensors, which the replay buffer keeps:
"state"; the base's "features", or what its own encoder's frozen part gives, under "encoded/";
and for a residual, the actions that the base "proposed", with any further "samples", or what it had
"queued" if it planned afresh. A "choice" is a decision's actions, end to end and scaled to [-1, 1].
In a simulator, a row may also have the "privileged" state, which only Q-functions read.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vla import stored
from vla.agents.coding import ActionNormalizer
from vla.agents.q_functions import Dynamics, QShape, ValueEnsemble, beside
from vla.backbones.backbone import BackboneConfig
from vla.backbones.object_keypoints import KeypointsBackbone
from vla.config import Positive, Tracked
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.heads.head import HeadConfig
from vla.layers import bottleneck, layer_norm_mlp
from vla.observation import Observation
from vla.policy import Policy, Tensors, nest, unnest
from vla.spec import ActionSpec, Spec
from vla.transfer import columns_of
from vla.transforms import Standardize, StandardizeState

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
    critics: QShape | None = None
    head: tuple[HeadConfig, ActionSpec] | None = None
    """The base's head and what it outputs, if the agent trains a copy of that."""


@dataclass
class AgentConfig(Tracked, ABC):
    needs_base: ClassVar[bool] = True
    chooses_actions: ClassVar[bool] = True
    """Whether it outputs actions, not noise, so that it can learn from demonstrations."""
    can_defer: ClassVar[bool] = False
    """Whether it can leave an action to its base, as `algo.selection` has it do."""
    objective: ClassVar[str | None] = None
    """The `algo=` whose objective alone can train it, if there is such a one."""

    hidden: tuple[Annotated[int, Positive], ...] = (128, 128)
    """Widths of the actor's hidden layers."""
    std: Annotated[float, Positive] = 0.15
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

    is_gaussian = True
    """If not, it has no actor's loss: best-of-N learns no action, and ARSQ's head is a critic."""

    def __init__(
        self, config: AgentConfig, shape: AgentShape, size: int, extra: int = 0, repeats: int = 1
    ) -> None:
        """It outputs `size` numbers in [-1, 1], and a choice has `repeats` times as many.

        `context` adds `extra` numbers to its input.
        """
        super().__init__()
        spec, self.size, self._log_std = shape.spec, size, math.log(config.std)
        self.state_norm = StandardizeState(spec)
        self.action_norm = ActionNormalizer(spec.action)
        self._columns = spec.state_columns(config.state, "algo.agent.state")
        self.encoder = shape.encoder and shape.encoder.build(
            replace(spec, cameras=spec.rgb_cameras)
        )
        if self.encoder and (
            self.encoder.grounder() or isinstance(self.encoder, KeypointsBackbone)
        ):
            raise HoneError("That encoder must be grounded first. Make it the policy's backbone.")
        width = self.encoder.width if self.encoder else shape.features
        self.narrow: nn.Module = nn.Identity()
        if not self.encoder and width > _MAX_FEATURES:
            self.narrow = nn.Sequential(nn.LayerNorm(width), bottleneck(width, _MAX_FEATURES))
            width = _MAX_FEATURES
        self.width = width + len(self._columns)
        """The width of `embed`'s output."""
        self.context_width, self.choice_size = self.width + extra, size * repeats
        self.actor = layer_norm_mlp(self.context_width, config.hidden, 2 * size)
        self.gripper: nn.Module | None = None
        """The Q-values of a discrete gripper's low and high command, if that is not in `size`."""
        self._add_critics(shape.critics or QShape(0, ()))

    def _add_critics(self, critics: QShape) -> None:
        self.privileged_norm = Standardize(critics.privileged) if critics.privileged else None
        privileged = critics.privileged and critics.privileged + 1
        self.state_action_width = self.context_width + privileged + self.choice_size
        self.q_input_width = self.state_action_width
        self.dynamics: Dynamics | None = None
        if critics.dynamics:
            self.q_input_width = self.width + privileged
            self.dynamics = Dynamics(self.q_input_width, self.choice_size)
        self.selector: ValueEnsemble | None = None
        """The Q-functions, if it acts by them."""
        self.caution = critics.caution or 0.0
        if critics.caution is not None:
            self.selector = ValueEnsemble(critics.count, self.q_input_width, critics.hidden)
            self.trust = nn.Buffer(torch.zeros(()))
            """The share of its correction that is applied. It has to be earned."""
            self.exploration = nn.Buffer(torch.ones(()))
            """The share of its exploration noise that is applied."""

    def fit_demonstrations(self, episodes: Sequence[Episode]) -> None:
        self.state_norm.fit(torch.from_numpy(np.concatenate([e.states for e in episodes])))
        self.action_norm.fit([episode.actions for episode in episodes])

    def observe(self, observation: Observation) -> Tensors:
        """The row, but for what the base adds to it."""
        encoded = self.encoder.encode(observation) if self.encoder else {}
        return {"state": observation.state, **nest("encoded", encoded)}

    def embed(self, row: Tensors) -> Tensor:
        """[B, width]. The Q-functions share it, and only their loss trains it."""
        if not (self.encoder or self._columns):
            return self.narrow(row["features"])
        state = self.state_norm(row["state"])
        if self.encoder:
            features = self.encoder(unnest("encoded", row) | {"state": state})
        else:
            features = self.narrow(row["features"])
        return torch.cat([features, columns_of(state, self._columns)], -1)

    def distribution(self, embedding: Tensor, row: Tensors) -> tuple[Tensor, Tensor]:
        """The Gaussian's mean and log standard deviation, [B, size] each."""
        return self.gaussian(self.actor(self.context(embedding, row)))

    def gaussian(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """`distribution`, from the actor's `outputs`."""
        mean, log_std_offset = outputs.chunk(2, -1)
        return mean, (self._log_std + log_std_offset).clamp(*_LOG_STD)

    def context(self, embedding: Tensor, row: Tensors) -> Tensor:
        return embedding

    def choice(self, sample: Tensor, row: Tensors) -> Tensor:
        """The action for a sample of the Gaussian, in [-1, 1]."""
        return sample.tanh()

    def q_input(self, embedding: Tensor, row: Tensors, choice: Tensor) -> Tensor:
        """A Q-function's input, [..., B, `q_input_width`], for actions `choice` [..., B, size]."""
        if self.dynamics is None:
            return self.state_action(embedding, row, choice)
        action = self.dynamics_action(choice, row)
        return self.dynamics.forward(self.q_state(embedding, row), action, Tensor.detach)

    def state_action(self, embedding: Tensor, row: Tensors, choice: Tensor) -> Tensor:
        return beside(self.q_state(self.context(embedding, row), row), choice)

    def q_state(self, embedding: Tensor, row: Tensors) -> Tensor:
        """With any privileged state. That ends in a flag, since demonstrations have none."""
        if self.privileged_norm is None:
            return embedding
        state, known = row["privileged"].tensor_split([-1], -1)
        return torch.cat([embedding, known * self.privileged_norm(state), known], -1)

    def dynamics_action(self, choice: Tensor, row: Tensors) -> Tensor:
        """`choice`, as the dynamics model reads it."""
        return choice

    def sample(self, embedding: Tensor, row: Tensors, noise: Tensor, *, explore: bool) -> Tensor:
        """The sample for `noise` [B, size], or the mean."""
        mean, log_std = self.distribution(embedding, row)
        return mean + log_std.exp() * noise if explore else mean

    def actor_parameters(self) -> list[nn.Parameter]:
        return list(self.actor.parameters())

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
