"""ARSQ's agent (arXiv 2502.00288): a copy of the base's token head, whose logits are advantages."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vla.agents.adapted import Adapted, AdaptedConfig
from vla.agents.agent import Agent, AgentConfig, AgentShape
from vla.errors import HoneError
from vla.heads.tokens import TokenHead
from vla.modular import ModularPolicy
from vla.observation import Observation
from vla.policy import Policy, Sample, Tensors
from vla.spec import Spec
from vla.transfer import columns_of


@dataclass
class TokenQConfig(AgentConfig):
    objective = "arsq"

    def build(self, shape: AgentShape) -> "TokenQAgent":
        return TokenQAgent(self, shape)

    def around(self, config: AdaptedConfig, base: Policy | None, spec: Spec) -> "TokenQPolicy":
        return TokenQPolicy(config, base, spec)


class TokenQAgent(Agent):
    """Its ensemble sees no action: those are value functions, to which the advantages add."""

    is_gaussian = False
    actor: TokenHead

    def __init__(self, config: TokenQConfig, shape: AgentShape) -> None:
        assert shape.head
        head, outputs = shape.head
        super().__init__(config, shape, shape.chunk * len(outputs.names))
        self.actor = head.build(shape.features, shape.chunk, outputs)  # type: ignore[assignment]
        self.q_input_width = self.state_action_width - self.choice_size

    def q_input(self, embedding: Tensor, row: Tensors, choice: Tensor) -> Tensor:
        return self.q_state(embedding, row).expand(*choice.shape[:-1], -1)

    def log_probs(self, row: Tensors) -> tuple[Tensor, Tensor]:
        """Of every bin, [B, L, bins], and the tokens [B, L] nearest to the recorded choice."""
        tokens = (row["choice"][..., None] - self.actor.values).abs().argmin(-1)
        logits = self.actor.logits(row["features"], tokens.unflatten(1, self.actor.noise_shape))
        return logits.flatten(1, 2).log_softmax(-1), tokens


class TokenQPolicy(Adapted):
    """It starts as exactly its base."""

    agent: TokenQAgent
    base: ModularPolicy

    def __init__(self, config: AdaptedConfig, base: Policy | None, spec: Spec) -> None:
        super().__init__(config, base, spec)
        self.chunk, self.noise_shape = self.base.chunk, self.base.noise_shape
        self.agent.actor.load_state_dict(self.base.head.state_dict())
        self.agent.action_norm.adopt(base)

    def _agent_shape(self, base: Policy | None) -> AgentShape:
        if not (isinstance(base, ModularPolicy) and isinstance(base.head, TokenHead)):
            raise HoneError(
                "ARSQ trains a token head, and this policy has none. Use head=tokens or "
                "head=autoregressive, or algo=best_of_n or algo=residual."
            )
        if self.config.encoder:
            raise HoneError("ARSQ's head reads the base's own features. Leave out encoder=.")
        head = base.config.head, base.action_norm.outputs
        return replace(super()._agent_shape(base), features=base.width, head=head)

    def base_features(self, encoded: Tensors) -> Tensor:
        return self.base.value_features(encoded)

    def encode(self, observation: Observation) -> Tensors:
        return self.row(observation)

    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        outputs = self.agent.actor.sample(encoded["features"], noise, explore=explore).actions
        actions = self.base.to_actions(outputs, self._anchor(encoded))
        return Sample(self.held_still(actions, encoded), encoded, torch.zeros_like(actions))

    def chosen(self, row: Tensors, executed: Tensor) -> Tensor:
        outputs = self.base.to_outputs(executed.unflatten(1, (self.chunk, -1)), self._anchor(row))
        return outputs.clamp(-1, 1).flatten(1)

    def _anchor(self, row: Tensors) -> Tensors:
        offsets = self.base.offsets
        return {"anchor": columns_of(row["state"], offsets.columns)} if offsets else {}
