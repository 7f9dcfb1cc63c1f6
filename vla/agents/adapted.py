"""A frozen base and an agent, as one policy."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from vla.agents.agent import Agent, AgentConfig, AgentShape
from vla.agents.q_functions import QShape
from vla.backbones.backbone import BackboneConfig
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import REFUSED, BlackBox, Policy, PolicyConfig, Score, Tensors, moved, nest
from vla.rotations import Rotations
from vla.spec import Spec


@dataclass
class AdaptedConfig(PolicyConfig):
    agent: AgentConfig
    """The small network that off-policy RL trains."""
    base: PolicyConfig | None = None
    """The frozen policy that it corrects, steers, or only takes features from."""
    encoder: BackboneConfig | None = None
    """The agent's own encoder, in place of the base's features."""
    critics: QShape | None = None
    """What the agent holds of its Q-functions. Training sets it from `algo.critics`."""

    @property
    def starts_programs(self) -> bool:  # type: ignore[override]
        return bool(self.base and self.base.starts_programs)

    def build(self, spec: Spec) -> "Adapted":
        return self.agent.around(self, self.base.build(spec) if self.base else None, spec)

    def fetch(self) -> list[str]:
        return [place for part in (self.base, self.encoder) if part for place in part.fetch()]


class Adapted(Policy):
    """The trace of a sample is its row for the replay buffer."""

    config: AdaptedConfig
    agent: Agent

    def __init__(self, config: AdaptedConfig, base: Policy | None, spec: Spec) -> None:
        super().__init__()
        if base is None and (config.agent.needs_base or not config.encoder):
            raise HoneError(f"{type(config.agent).__name__} needs a base policy.")
        if isinstance(base, BlackBox) and not config.encoder:
            raise HoneError(
                "A black box has no features to learn from. "
                "Add encoder=pretrained or encoder=trained."
            )
        self.config, self.spec = config, spec
        self.shape = self._agent_shape(base)
        self.agent = config.agent.build(self.shape)
        self.base_weights = list(base.trainable().values()) if base else []
        """Those that the base could train, were it not frozen."""
        self.base = base.requires_grad_(False) if base else None
        self.width, self.may_refuse = self.agent.width, bool(base and base.may_refuse)

    def _agent_shape(self, base: Policy | None) -> AgentShape:
        features, chunk = (base.compact_width, base.chunk) if base else (0, 1)
        return AgentShape(self.spec, self.config.encoder, features, chunk, self.config.critics)

    @property
    def accepts_blank(self) -> bool:
        return bool(self.base and self.base.accepts_blank)

    @property
    def action_rotations(self) -> Rotations:
        return self.agent.action_norm.rotations

    def check_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        for part in (self.base, self.agent.encoder):
            if part:
                part.check_instructions(paraphrases)

    def refusals(self, observation: Observation) -> Sequence[str | None]:
        if self.base:
            return self.base.refusals(observation.to(self.base.device))
        return super().refusals(observation)

    def release(self) -> Policy | None:
        """The base, unfrozen."""
        for parameter in self.base_weights:
            parameter.requires_grad_(True)
        return self.base

    def encode(self, observation: Observation) -> Tensors:
        """The row, and under "base/" whatever the base encoded."""
        base = self.base.encode(observation.to(self.base.device)) if self.base else {}
        return self.row(observation, base) | nest("base", base)

    @torch.no_grad()
    def row(self, observation: Observation, encoded: Tensors | None = None) -> Tensors:
        """`encoded` is the base's encoding of `observation`, if it has been computed already."""
        row = self.agent.observe(observation)
        if self.base and not self.config.encoder:
            encoded = self.base.encode(observation) if encoded is None else encoded
            row["features"] = self.base_features(encoded)
        if self.may_refuse:  # No agent moves where its base holds still.
            row[REFUSED] = torch.tensor([float(bool(own)) for own in self.refusals(observation)])
        return moved(row, self.device)

    def base_features(self, encoded: Tensors) -> Tensor:
        assert self.base
        return self.base.compact_features(encoded)

    def recorded_rows(self, observations: Observation) -> Tensors:
        """The rows for consecutive decisions of a recorded episode. The base plans at the first."""
        return self.row(observations)

    def chosen(self, row: Tensors, executed: Tensor) -> Tensor:
        """The choices to train on, given the actions [B, chunk x A] executed after each row."""
        actions = executed.unflatten(1, (self.chunk, -1))
        return self.agent.action_norm.choice(actions).flatten(1)

    def require_suitable(self) -> None:
        """Called before training. Raise if the base turns out not to suit the agent."""

    def score(self, encoded: Tensors, trace: Tensors) -> Score:
        raise _off_policy_only()

    def imitation_loss(self, encoded: Tensors, actions: Tensor) -> Tensor:
        raise _off_policy_only()


def adapt(
    base: Policy, agent: AgentConfig, encoder: BackboneConfig | None, critics: QShape | None = None
) -> Adapted:
    """A new agent around `base`, which is frozen, or left out if nothing would use it."""
    used = base if agent.needs_base or not encoder else None
    config = AdaptedConfig(agent, used.config if used else None, encoder, critics)
    return agent.around(config, used, base.spec).eval()


def base_of(config: PolicyConfig) -> PolicyConfig:
    """The settings of a policy without its agent, if it has one."""
    if not isinstance(config, AdaptedConfig):
        return config
    if not config.base:
        raise HoneError("That checkpoint is an agent with no base, so no run can start from it.")
    return config.base


def without_base(encoded: Tensors) -> Tensors:
    return {name: tensor for name, tensor in encoded.items() if not name.startswith("base/")}


def _off_policy_only() -> HoneError:
    return HoneError("An agent learns only off-policy. Train its base, or use algo=residual.")
