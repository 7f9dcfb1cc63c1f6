"""An agent that acts by itself, as in RLPD and HIL-SERL."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from vla.agents.adapted import Adapted, AdaptedConfig
from vla.agents.agent import Agent, AgentConfig, AgentShape
from vla.config import Fraction, Positive
from vla.errors import HoneError
from vla.layers import layer_norm_mlp
from vla.observation import Observation
from vla.policy import Policy, Sample, Tensors
from vla.spec import Spec


@dataclass
class DirectConfig(AgentConfig):
    needs_base = False

    std: Annotated[float, Positive] = 0.4
    """Standard deviation of exploration, before the tanh. `algo.target_entropy` then adapts it."""
    discrete_gripper: bool = True
    """Open or close the gripper by a separate Q-function, as HIL-SERL's grasp critic does.
    Several grippers are always continuous."""
    flips: Annotated[float, Fraction] = 0.02
    """Probability of flipping the discrete gripper's command in exploration (epsilon-greedy)."""
    chunk: Annotated[int, Positive] = 1
    """Actions in each decision. The Q-functions value the whole chunk (Q-chunking)."""

    def build(self, shape: AgentShape) -> "DirectAgent":
        return DirectAgent(self, shape)

    def around(self, config: AdaptedConfig, base: Policy | None, spec: Spec) -> "DirectPolicy":
        return DirectPolicy(config, base, spec, self)


class DirectAgent(Agent):
    def __init__(self, config: DirectConfig, shape: AgentShape) -> None:
        action = shape.spec.action
        discrete = config.discrete_gripper and action.gripper.startswith("high")
        discrete = discrete and action.gripper_columns == [len(action.names) - 1]
        if discrete and config.chunk > 1:
            raise HoneError(
                "A discrete gripper is chosen one step at a time. With algo.agent.chunk, set "
                "algo.agent.discrete_gripper=false."
            )
        super().__init__(config, shape, config.chunk * shape.spec.action_size - discrete)
        self.gripper = layer_norm_mlp(self.width, config.hidden, 2) if discrete else None


class DirectPolicy(Adapted):
    """A base, if it has one, supplies only features."""

    def __init__(
        self, config: AdaptedConfig, base: Policy | None, spec: Spec, direct: DirectConfig
    ) -> None:
        super().__init__(config, base, spec)
        self.chunk, self._flips = direct.chunk, direct.flips
        self.noise_shape = (self.chunk * spec.action_size,)
        self.agent.action_norm.adopt(base)

    def encode(self, observation: Observation) -> Tensors:
        return self.row(observation)

    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        agent = self.agent
        embedding = agent.embed(encoded)
        sample = agent.sample(embedding, encoded, noise[:, : agent.size], explore=explore)
        choice = agent.choice(sample, encoded)
        if agent.gripper is not None:
            flipped = (torch.special.ndtr(noise[:, -1]) < self._flips) & explore
            high = agent.gripper(embedding).argmax(-1).bool() ^ flipped
            choice = torch.cat([choice, 2.0 * high[:, None] - 1], -1)
        actions = agent.action_norm.action(choice.unflatten(1, (self.chunk, -1)))
        return Sample(self.held_still(actions, encoded), encoded, torch.zeros_like(actions))
