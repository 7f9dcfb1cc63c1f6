"""DSRL (arXiv 2506.15799): the agent chooses the noise that a frozen flow starts from."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from vla.agents.adapted import Adapted, AdaptedConfig, without_base
from vla.agents.agent import Agent, AgentConfig, AgentShape
from vla.config import Positive
from vla.errors import HoneError
from vla.policy import Policy, Sample, Tensors, unnest
from vla.spec import Spec


@dataclass
class SteeringConfig(AgentConfig):
    chooses_actions = False

    std: Annotated[float, Positive] = 0.4
    """Standard deviation of exploration, before the tanh. `algo.target_entropy` then adapts it."""
    bound: Annotated[float, Positive] = 2.5
    """Largest initial noise that the agent may choose, in standard deviations."""
    shared: bool = True
    """Give all the actions of a chunk the same noise, which shrinks the action space."""
    chunk: Annotated[int | None, Positive] = None
    """Execute at most this many of the base's actions. Fewer give more decisions to learn from."""

    def build(self, shape: AgentShape) -> Agent:
        chunk = 1 if self.shared else min(shape.chunk, self.chunk or shape.chunk)
        return Agent(self, shape, shape.spec.action_size * chunk)

    def around(self, config: AdaptedConfig, base: Policy | None, spec: Spec) -> "SteeredPolicy":
        return SteeredPolicy(config, base, spec, self)


class SteeredPolicy(Adapted):
    base: Policy

    def __init__(
        self, config: AdaptedConfig, base: Policy | None, spec: Spec, steering: SteeringConfig
    ) -> None:
        if base is not None and not base.is_flow:
            raise HoneError(
                "DSRL steers a flow, and this policy is none. Use head=flow_sde, a flow family "
                "such as policy=pi0, or algo=residual."
            )
        super().__init__(config, base, spec)
        self.chunk = min(self.base.chunk, steering.chunk or self.base.chunk)
        self.noise_shape, self._bound = (self.agent.size,), steering.bound

    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        agent, row, size = self.agent, without_base(encoded), self.spec.action_size
        choice = agent.choice(agent.sample(agent.embed(row), row, noise, explore=explore), row)
        steps = self._bound * choice.unflatten(1, (-1, size))
        # What is predicted and not executed gets the last action's noise, and padding gets none.
        given = noise.new_zeros(len(noise), *self.base.noise_shape)
        places = torch.arange(given.shape[2], device=steps.device).clamp(max=steps.shape[1] - 1)
        given[:, 0, :, :size] = steps[:, places]
        actions = self.base.sample(unnest("base", encoded), given, explore=False).actions
        actions = actions[:, : self.chunk]
        return Sample(actions, row | {"choice": choice}, torch.zeros_like(actions))

    def chosen(self, row: Tensors, executed: Tensor) -> Tensor:
        return row["choice"]
