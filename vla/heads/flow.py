"""A small flow-matching network as a head. `sampler` has the flow and its log-probabilities."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from vla.config import Positive
from vla.errors import HoneError
from vla.heads.head import Head, HeadConfig
from vla.heads.sampler import FlowSampler
from vla.layers import mlp
from vla.policy import Sample, Tensors
from vla.spec import ActionSpec

_FREQUENCIES = 4
"""Cosine frequencies in the time embedding."""


@dataclass
class FlowConfig(HeadConfig):
    method: Literal["sde", "noise"] = "sde"
    """Likelihood for RL: Flow-SDE makes one denoising step stochastic, and Flow-Noise all."""
    steps: Annotated[int, Positive] = 4
    """Euler steps from noise to an action."""
    hidden: tuple[Annotated[int, Positive], ...] = (256, 256)
    """The widths of the velocity network's layers."""
    noise_level: Annotated[float, Positive] = 0.5
    """Scale of Flow-SDE's exploration noise."""
    std_range: tuple[Annotated[float, Positive], Annotated[float, Positive]] = (0.08, 0.16)
    """Bounds on the standard deviation that Flow-Noise learns for a denoising step."""
    temperature: Annotated[float, Positive] = 1.0
    """Multiplies the variance of the denoising noise, in sampling and in log-probabilities."""

    def __post_init__(self) -> None:
        if not self.hidden or self.std_range[0] > self.std_range[1]:
            raise HoneError("hidden needs a layer, and std_range must be [min,max].")

    def build(self, width: int, chunk: int, action: ActionSpec) -> "FlowHead":
        return FlowHead(self, width, chunk, action)


class FlowHead(Head):
    def __init__(self, config: FlowConfig, width: int, chunk: int, action: ActionSpec) -> None:
        super().__init__()
        shape = (chunk, len(action.names))
        self._sampler = FlowSampler(
            config.method,
            config.steps,
            config.noise_level,
            config.std_range,
            config.temperature,
            predicted=shape,
            executed=shape,
        )
        self.noise_shape = self._sampler.noise_shape
        size, (*inner, last) = math.prod(shape), config.hidden
        self.trunk = nn.Sequential(mlp(width + size + _FREQUENCIES, inner, last), nn.SiLU())
        self.velocity = nn.Linear(last, size)
        self.gain = nn.Linear(last, size)
        self.spread = mlp(last, (64,), size, last_gain=0.1) if config.method == "noise" else None

    def sample(self, features: Tensor, noise: Tensor, *, explore: bool) -> Sample:
        return self._sampler.sample(partial(self._field, features), noise, explore=explore)

    def guided(self, features: Tensor, noise: Tensor, planned: Tensor, weights: Tensor) -> Tensor:
        return self._sampler.guided(partial(self._field, features), noise, planned, weights)

    def score(self, features: Tensor, trace: Tensors) -> tuple[Tensor, Tensor]:
        return self._sampler.score(partial(self._field, features), trace)

    def imitation_loss(self, features: Tensor, actions: Tensor) -> Tensor:
        """At the times that sampling visits, all of them for each example."""
        steps, actions = self._sampler.steps, actions[:, None]
        time = 1 - torch.arange(steps, device=actions.device).expand(len(actions), -1) / steps
        noise = torch.randn_like(actions.expand(-1, steps, -1, -1))
        x = torch.lerp(actions, noise, time[..., None, None])
        return (self._flow(features, x, time)[0] - (noise - actions)).square().mean((1, 3))

    def _field(self, features: Tensor, x: Tensor, time: Tensor) -> tuple[Tensor, Tensor | None]:
        velocity, hidden = self._flow(features, x, time)
        return velocity, None if self.spread is None else self.spread(hidden.detach()).view_as(x)

    def _flow(self, features: Tensor, x: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """The velocity, and the last hidden layer."""
        frequencies = torch.arange(1, _FREQUENCIES + 1, dtype=time.dtype, device=time.device)
        waves = (math.pi * time[..., None] * frequencies).cos()
        seen = features[:, None].expand(-1, x.shape[1], -1)
        hidden = self.trunk(torch.cat([seen, x.flatten(2), waves], -1))
        # Most of a velocity is a multiple of x, which need not pass through the hidden layers.
        return self.velocity(hidden).view_as(x) + self.gain(hidden).view_as(x) * x, hidden
