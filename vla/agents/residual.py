"""Residual RL: a frozen base policy, and an agent that adds a bounded correction to its actions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from vla.agents.adapted import Adapted, AdaptedConfig, without_base
from vla.agents.agent import AgentConfig, AgentShape
from vla.agents.best_of_n import base_samples, require_varied
from vla.agents.residual_agent import ResidualAgent
from vla.config import NonNegative, Positive
from vla.errors import HoneError
from vla.modular import ModularPolicy
from vla.observation import Observation
from vla.policy import BlackBox, Policy, Sample, Tensors, take, unnest
from vla.spec import Spec
from vla.transfer import send


@dataclass
class ResidualConfig(AgentConfig):
    can_defer = True

    scale: Annotated[float, Positive] = 1.0
    """Largest residual, in units where an action's range is [-1, 1]."""
    gripper_scale: Annotated[float, Positive] = 2.0
    """Largest residual of the gripper. It takes 2 to open one that the base would close."""
    relative_to: str | None = None
    """A state field, such as the joint positions. The agent and the Q-functions then see the base's
    absolute targets as offsets from it."""
    chunk: Annotated[int | None, Positive] = None
    """Actions in each decision, which share one correction and one Q-value (Q-chunking). It must
    divide the base's chunk. By default 1, or with `samples` the base's whole chunk."""
    samples: Annotated[int, NonNegative] = 0
    """Further chunks to draw from the base at each decision, for the Q-functions to choose among
    (best-of-N)."""
    corrects: bool = True
    """Learn a correction. Without one, the agent only chooses among the base's `samples`."""
    replan: bool | None = None
    """With `algo.selection`, correct a fresh plan at each decision, and fall back on the base's
    queued actions. It costs a call of the base. By default it is on for Hone's small policies."""

    def __post_init__(self) -> None:
        if not (self.corrects or self.samples):
            raise HoneError("With corrects=false, nothing would change. Set samples above 0.")

    def build(self, shape: AgentShape) -> ResidualAgent:
        return ResidualAgent(self, shape)

    def around(self, config: AdaptedConfig, base: Policy | None, spec: Spec) -> "Residual":
        return Residual(config, base, spec)

    def chunk_for(self, base: int) -> int:
        """Its actions in a decision, given those in the `base`'s chunk."""
        chunk = self.chunk or (base if self.samples else 1)
        if self.samples and chunk != base:
            raise HoneError(
                f"Best-of-N chooses among whole chunks of {base}. Leave out algo.agent.chunk."
            )
        if base % chunk:
            fitting = ", ".join(str(n) for n in range(1, base + 1) if not base % n)
            raise HoneError(
                f"algo.agent.chunk={chunk} does not divide the base's chunk of {base}. "
                f"Choose from {fitting}."
            )
        return chunk


class Residual(Adapted):
    """Whoever keeps the base's chunk calls `correct`. Otherwise the base plans at each decision."""

    agent: ResidualAgent
    base: Policy

    def __init__(self, config: AdaptedConfig, base: Policy | None, spec: Spec) -> None:
        super().__init__(config, base, spec)
        assert isinstance(config.agent, ResidualConfig)
        self.chunk, replan = self.agent.chunk, config.agent.replan
        if replan is None:
            replan = isinstance(base, ModularPolicy) and not config.encoder
        self._replans = bool(replan and self.agent.selector and self.chunk < self.base.chunk)
        self._draws, drawn = self.agent.samples + self._replans, math.prod(self.base.noise_shape)
        self.agent_noise = spec.action_size + self._draws * drawn
        """The first numbers of `noise_shape`: for the correction, then for any further plans."""
        self.noise_shape = (self.agent_noise + drawn,)
        self.agent.action_norm.adopt(base)

    def require_suitable(self) -> None:
        if self._draws and isinstance(self.base, BlackBox) and self.base.remembers:
            raise HoneError(
                "That policy remembers its last answer, so it cannot be asked for more than it "
                "executes. Use algo=residual, without algo.agent.replan."
            )
        if self.agent.samples:
            require_varied(self.base)

    @torch.no_grad()
    def row(self, observation: Observation, encoded: Tensors | None = None) -> Tensors:
        row, count = super().row(observation, encoded), self.agent.samples
        if count and isinstance(self.base, BlackBox):  # It draws its own noise.
            drawn = torch.stack([self.base.actions(observation) for _ in range(count)], 1)
            row["samples"] = self._limited(drawn)
        return row

    def inputs(self, observation: Observation, encoded: Tensors | None, noise: Tensor) -> Tensors:
        """`row`, with any further plans of the base, by `noise` [B, `agent_noise`]."""
        if encoded is None and self._draws:
            encoded = self.base.encode(observation.to(self.base.device))
        return self._with_plans(self.row(observation, encoded), encoded or {}, noise)

    def _with_plans(self, row: Tensors, encoded: Tensors, noise: Tensor) -> Tensors:
        if not self._draws or "samples" in row:
            return row
        own = noise[:, self.agent.size :].reshape(len(noise), self._draws, *self.base.noise_shape)
        if self._replans:
            fresh = self.base.sample(encoded, own[:, 0].to(self.base.device), explore=False).actions
            return row | {"proposed": self._limited(fresh[:, : self.chunk])}
        return row | {"samples": self._limited(base_samples(self.base, encoded, own))}

    def _with_queued(self, row: Tensors, queued: Tensor) -> Tensors:
        return row | {"queued" if self._replans else "proposed": self._limited(queued)}

    @torch.no_grad()
    def recorded_rows(self, observations: Observation) -> Tensors:
        base, count = self.base, len(observations)
        plans_at = torch.arange(0, count, base.chunk // self.chunk)
        if isinstance(base, BlackBox):
            base.begin(0)
        if self.config.encoder and not self._draws:
            encoded, planning = None, base.encode(observations[plans_at].to(base.device))
        else:
            planning = take(encoded := base.encode(observations.to(base.device)), plans_at)
        noise = torch.randn(len(plans_at), *base.noise_shape, device=base.device)
        plans = base.sample(planning, noise, explore=False).actions
        noise = torch.randn(count, self.agent_noise, device=self.device)
        row = self.inputs(observations, encoded, noise)
        return self._with_queued(row, plans.reshape(-1, self.chunk, self.agent.size)[:count])

    def chosen(self, row: Tensors, executed: Tensor) -> Tensor:
        coding, split = self.agent.action_norm, self.agent.split
        choice = coding(coding.rotations.unwrap(split(executed), split(row["proposed"])))
        return torch.where(coding.turns, choice, choice.clamp(-1, 1)).flatten(1)

    def correct(self, row: Tensors, proposed: Tensor, noise: Tensor, *, explore: bool) -> Sample:
        """`row` is from `inputs`, and `proposed` [B, chunk, A] the base's next queued actions."""
        row = self._with_queued(row, proposed)
        actions = self.agent.act(row, noise[:, : self.agent.size], explore=explore)
        return Sample(self.held_still(actions, row), row, torch.zeros_like(actions))

    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        own, rest = noise.tensor_split([self.agent_noise], 1)
        rest, base = rest.reshape(len(noise), *self.base.noise_shape), unnest("base", encoded)
        planned = self.base.sample(base, rest, explore=False).actions[:, : self.chunk]
        row = self._with_plans(without_base(encoded), base, own)
        return self.correct(row, planned, own, explore=explore)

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
        if len(plan) < self.chunk or self.agent.samples:
            encoded = self.base.encode(observation.to(self.base.device))
            noise = torch.randn(1, *self.base.noise_shape, device=self.base.device)
            plan = self.base.sample(encoded, noise, explore=False).actions[0]
        noise = torch.randn(1, self.agent_noise, device=self.device)
        row = self.inputs(observation, encoded, noise)
        sample = self.correct(row, plan[None, : self.chunk], noise, explore=False)
        return sample.actions[0].cpu().numpy(), plan[self.chunk :].cpu().numpy()

    def _limited(self, actions: Tensor) -> Tensor:
        """The base's `actions` [..., chunk, A] within their limits, and end to end."""
        limits = self.agent.action_norm
        return limits.limited(send(actions, limits.low.device).float()).flatten(-2)

    def _checked(self, planned: ArrayLike | None) -> Tensor:
        try:
            plan = np.array(() if planned is None else planned, np.float32)
            if not plan.size or (plan.shape[1:] == (self.agent.size,) and np.isfinite(plan).all()):
                return torch.from_numpy(plan.reshape(-1, self.agent.size))
        except (TypeError, ValueError):
            pass
        raise HoneError("planned must be what the last answer gave under that name, or left out.")
