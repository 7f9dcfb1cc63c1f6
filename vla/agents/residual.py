"""Residual RL: a bounded correction at every step, to the actions of a frozen, chunked base."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from vla.action_offsets import anchor_columns
from vla.agents.adapted import Adapted, AdaptedConfig, without_base
from vla.agents.agent import Agent, AgentConfig, AgentShape
from vla.config import Positive
from vla.errors import HoneError
from vla.heads.head import per_dimension
from vla.policy import Policy, Sample, Tensors, unnest
from vla.spec import Spec


@dataclass
class ResidualConfig(AgentConfig):
    scale: Annotated[float, Positive] = 0.5
    """Largest residual, in units where an action's range is [-1, 1]."""
    gripper_scale: Annotated[float, Positive] = 1.0
    """Largest residual of the gripper. It takes 2 to open one that the base would close."""
    relative_to: str | None = None
    """A state field, such as the joint positions. The agent and the Q-functions then see the base's
    absolute targets as offsets from it."""

    def build(self, shape: AgentShape) -> "ResidualAgent":
        return ResidualAgent(self, shape)

    def around(self, config: AdaptedConfig, base: Policy | None, spec: Spec) -> "Residual":
        return Residual(config, base, spec)


class ResidualAgent(Agent):
    """Its action is the base's plus the residual, so it can train on any recorded action.

    In a rotation the sum may pass ±1: it is the value nearest to the base's.
    """

    def __init__(self, config: ResidualConfig, shape: AgentShape) -> None:
        size = shape.spec.action_size
        super().__init__(config, shape, size, extra=size)
        scale = per_dimension(shape.spec.action, config.scale, config.gripper_scale)
        self.scale = nn.Buffer(scale, persistent=False)
        field, key = config.relative_to, "algo.agent.relative_to"
        self._anchors = anchor_columns(shape.spec, field, key) if field else []

    def context(self, embedding: Tensor, row: Tensors) -> Tensor:
        coding, count = self.action_norm, len(self._anchors)
        proposed = coding(coding.rotations.unwrap(row["proposed"]))
        if count:
            unit = (self.scale * (coding.high - coding.low) / 2)[:count]
            offsets = (row["proposed"][:, :count] - row["state"][:, self._anchors]) / unit
            proposed = torch.cat([offsets, proposed[:, count:]], -1)
        return torch.cat([embedding, proposed], -1)

    def choice(self, sample: Tensor, row: Tensors) -> Tensor:
        total = self.action_norm(row["proposed"]) + self.scale * sample.tanh()
        return torch.where(self.action_norm.turns, total, _Clip.apply(total))

    def q_input(self, embedding: Tensor, row: Tensors, choice: Tensor) -> Tensor:
        """The base's action and the correction, apart.

        Given only their sum, Q credits the base's actions for the good states they occur in.
        """
        correction = (choice - self.action_norm(row["proposed"])) / self.scale
        return super().q_input(embedding, row, correction)

    def action(self, sample: Tensor, row: Tensors) -> Tensor:
        """`choice` in the Spec's units. With no correction it is the base's, to the last bit."""
        low, high = self.action_norm.low, self.action_norm.high
        correction = (high - low) / 2 * self.scale * sample.tanh()
        return self.action_norm.limited(row["proposed"] + correction)


class _Clip(torch.autograd.Function):
    """To [-1, 1]. From beyond a limit, a gradient still passes if it leads back in."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, x: Tensor) -> Tensor:
        clipped = x.clamp(-1, 1)
        ctx.save_for_backward(x - clipped)
        return clipped

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, gradient: Tensor) -> Tensor:
        (beyond,) = ctx.saved_tensors  # type: ignore[attr-defined]
        return gradient * (beyond * gradient >= 0)


class Residual(Adapted):
    """Whoever keeps the base's chunk calls `correct`. Otherwise the base plans at every step."""

    agent: ResidualAgent
    base: Policy

    def __init__(self, config: AdaptedConfig, base: Policy | None, spec: Spec) -> None:
        super().__init__(config, base, spec)
        self.chunk = 1
        self.noise_shape = (spec.action_size + math.prod(self.base.noise_shape),)
        self.agent.action_norm.adopt(base)

    def chosen(self, row: Tensors, executed: Tensor) -> Tensor:
        coding = self.agent.action_norm
        choice = coding(coding.rotations.unwrap(executed, row["proposed"]))
        return torch.where(coding.turns, choice, choice.clamp(-1, 1))

    def correct(self, row: Tensors, proposed: Tensor, noise: Tensor, *, explore: bool) -> Sample:
        """`proposed` and `noise` are [B, A]."""
        agent, limits = self.agent, self.agent.action_norm
        row = row | {"proposed": limits.limited(proposed.to(limits.low))}
        actions = agent.action(agent.sample(agent.embed(row), row, noise, explore=explore), row)
        return Sample(actions[:, None], row, torch.zeros_like(actions[:, None]))

    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        agent_noise, rest = noise.tensor_split([self.spec.action_size], 1)
        rest = rest.reshape(len(noise), *self.base.noise_shape)
        planned = self.base.sample(unnest("base", encoded), rest, explore=False).actions
        return self.correct(without_base(encoded), planned[:, 0], agent_noise, explore=explore)

    @torch.no_grad()
    def follow(
        self,
        images: Mapping[str, ArrayLike],
        state: ArrayLike,
        instruction: str,
        planned: ArrayLike | None = None,
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """As `act`, and what is left of the base's chunk, to be given back as `planned`.

        The base then plans once a chunk, as in training. Omit it after a reset or intervention.
        """
        observation = self.observe(images, state, instruction)
        plan, encoded = self._checked(planned), None
        if not len(plan):
            encoded = self.base.encode(observation.to(self.base.device))
            noise = torch.randn(1, *self.base.noise_shape, device=self.base.device)
            plan = self.base.sample(encoded, noise, explore=False).actions[0]
        row = self.row(observation, encoded)
        sample = self.correct(row, plan[:1], torch.zeros(()), explore=False)
        return sample.actions[0].cpu().numpy(), plan[1:].cpu().numpy()

    def _checked(self, planned: ArrayLike | None) -> Tensor:
        try:
            plan = np.array(() if planned is None else planned, np.float32)
            if not plan.size or (plan.shape[1:] == (self.agent.size,) and np.isfinite(plan).all()):
                return torch.from_numpy(plan.reshape(-1, self.agent.size))
        except (TypeError, ValueError):
            pass
        raise HoneError("planned must be what the last answer gave under that name, or left out.")
