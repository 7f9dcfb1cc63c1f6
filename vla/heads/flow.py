"""Flow matching, with the two ways in which π_RL gives it log-probabilities (arXiv 2510.25889).

Time runs from 1, noise, to 0, the action: x(t) = t noise + (1 - t) action. The velocity estimates
noise - action. Either way, exploring turns some of the K Euler steps into Gaussian draws.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from vla.config import Positive
from vla.errors import HoneError
from vla.heads.head import Head, HeadConfig
from vla.layers import mlp
from vla.policy import Sample, Tensors
from vla.spec import ActionSpec

_FREQUENCIES = 4
"""Of the cosines by which the network is told the time."""


@dataclass
class FlowConfig(HeadConfig):
    method: Literal["sde", "noise"] = "sde"
    """Flow-SDE makes one step random, and scores it. Flow-Noise makes all, and scores the path."""
    steps: Annotated[int, Positive] = 4
    """Euler steps from noise to an action."""
    hidden: tuple[Annotated[int, Positive], ...] = (256, 256)
    """The widths of the velocity network's layers."""
    noise_level: Annotated[float, Positive] = 0.5
    """Flow-SDE's strength of noise."""
    std_range: tuple[Annotated[float, Positive], Annotated[float, Positive]] = (0.08, 0.16)
    """The least and the most spread that Flow-Noise may learn for a step."""
    temperature: Annotated[float, Positive] = 1.0
    """Multiplies the variance of the steps' noise, in exploring and in scoring alike."""

    def __post_init__(self) -> None:
        if not self.hidden or self.std_range[0] > self.std_range[1]:
            raise HoneError("hidden needs a layer, and std_range must be [least,most].")

    def build(self, width: int, chunk: int, action: ActionSpec) -> "FlowHead":
        return FlowHead(self, width, chunk, action)


def sde_step(x: Tensor, velocity: Tensor, time: Tensor, delta: float, level: float) -> Normal:
    """Where a step of `delta` leads, by the SDE that has the flow's marginals."""
    variance = level**2 * time / (1 - time).clamp(min=delta)
    drift = velocity + variance * (x + (1 - time) * velocity) / (2 * time)
    return Normal(x - delta * drift, (variance * delta).sqrt(), validate_args=False)


def bounded_std(raw: Tensor, low: float, high: float) -> Tensor:
    """Any number to a spread from `low` to `high`; 0 gives their geometric mean."""
    return low * (math.log(high / low) * (raw.tanh() + 1) / 2).exp()


class FlowHead(Head):
    """The trace is the S random steps: their "time" [B, S], and "start" and "end" [B, S, C, A]."""

    def __init__(self, config: FlowConfig, width: int, chunk: int, action: ActionSpec) -> None:
        super().__init__()
        self._config, self._delta = config, 1 / config.steps
        # The starting point; each step's noise; and one number, which picks Flow-SDE's step.
        self.noise_shape = (config.steps + 2, chunk, len(action.names))
        size, (*inner, last) = chunk * len(action.names), config.hidden
        self.trunk = nn.Sequential(mlp(width + size + _FREQUENCIES, inner, last), nn.SiLU())
        self.velocity = nn.Linear(last, size)
        self.gain = nn.Linear(last, size)
        self.spread = mlp(last, (64,), size, last_gain=0.1) if config.method == "noise" else None

    def sample(self, features: Tensor, noise: Tensor, *, explore: bool) -> Sample:
        steps, rows = self._config.steps, torch.arange(len(noise), device=noise.device)[:, None]
        random = torch.arange(steps, device=noise.device).expand(len(noise), -1)
        times = 1 - random * self._delta
        if self.spread is None:
            random = (steps * torch.special.ndtr(noise[:, -1, 0, :1])).long().clamp(max=steps - 1)
        path, log_probs = [noise[:, :1]], []
        for k in range(steps):
            euler, normal = self._step(features, path[-1], times[:, k, None])
            drawn = (random == k).any(1)[:, None, None, None] & explore
            path.append(
                torch.where(drawn, normal.loc + normal.scale * noise[:, k + 1, None], euler)
            )
            log_probs.append(normal.log_prob(path[-1]))
        points = torch.cat(path, 1)
        trace = {
            "time": times[rows, random],
            "start": points[rows, random],
            "end": points[rows, random + 1],
        }
        log_prob = self._joint(torch.cat(log_probs, 1)[rows, random], trace)
        return Sample(points[:, -1], trace, log_prob)

    def score(self, features: Tensor, trace: Tensors) -> tuple[Tensor, Tensor]:
        _, normal = self._step(features, trace["start"], trace["time"])
        return self._joint(normal.log_prob(trace["end"]), trace), normal.entropy().sum(1)

    def imitation_loss(self, features: Tensor, actions: Tensor) -> Tensor:
        """At the times that sampling visits, all of them for each example."""
        steps, actions = self._config.steps, actions[:, None]
        time = 1 - torch.arange(steps, device=actions.device).expand(len(actions), -1) / steps
        noise = torch.randn_like(actions.expand(-1, steps, -1, -1))
        x = torch.lerp(actions, noise, time[..., None, None])
        return (self._flow(features, x, time)[0] - (noise - actions)).square().mean((1, 3))

    def _joint(self, log_probs: Tensor, trace: Tensors) -> Tensor:
        """Flow-Noise's is the sum over the path, start included. A mean would shrink its ratio."""
        if self.spread is None:
            return log_probs[:, 0]
        return log_probs.sum(1) - (trace["start"][:, 0].square() + math.log(2 * math.pi)) / 2

    def _step(self, features: Tensor, x: Tensor, time: Tensor) -> tuple[Tensor, Normal]:
        """From `x` [B, S, C, A] at `time` [B, S]: the Euler step's end, and the random step."""
        config, heat = self._config, math.sqrt(self._config.temperature)
        velocity, hidden = self._flow(features, x, time)
        euler = x - self._delta * velocity
        if self.spread is None:
            level = heat * config.noise_level
            return euler, sde_step(x, velocity, time[..., None, None], self._delta, level)
        std = bounded_std(self.spread(hidden.detach()).view_as(x), *config.std_range)
        return euler, Normal(euler, heat * std, validate_args=False)

    def _flow(self, features: Tensor, x: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """The velocity, and the last hidden layer."""
        clock = (math.pi * time[..., None] * torch.arange(1, _FREQUENCIES + 1).to(time)).cos()
        seen = features[:, None].expand(-1, x.shape[1], -1)
        hidden = self.trunk(torch.cat([seen, x.flatten(2), clock], -1))
        # Most of a velocity is a multiple of x, which need not pass through the hidden layers.
        return self.velocity(hidden).view_as(x) + self.gain(hidden).view_as(x) * x, hidden
