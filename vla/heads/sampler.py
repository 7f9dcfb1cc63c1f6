"""The two ways in which π_RL gives a flow log-probabilities (arXiv 2510.25889).

Time runs from 1, noise, to 0, the action: x(t) = t noise + (1 - t) action. The velocity estimates
noise - action. Either way, exploring turns some of the K Euler steps into Gaussian draws.

A model may predict more than is executed: [H, W] for a chunk of [C, A]. Only what is executed is
made random, so that every random number that RL adds is in the log-probability.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.distributions import Normal

from vla.policy import Sample, Tensors

Field = Callable[[Tensor, Tensor], tuple[Tensor, Tensor | None]]
"""From x [B, S, H, W] and time [B, S]: the velocity, and Flow-Noise's raw std [B, S, C, A]."""
_GUIDANCE = 5.0
"""The largest guidance weight in real-time chunking."""


def sde_step(x: Tensor, velocity: Tensor, time: Tensor, delta: float, level: float) -> Normal:
    """Where a step of `delta` leads, by the SDE that has the flow's marginals."""
    variance = level**2 * time / (1 - time).clamp(min=delta)
    drift = velocity + variance * (x + (1 - time) * velocity) / (2 * time)
    return Normal(x - delta * drift, (variance * delta).sqrt(), validate_args=False)


def bounded_std(raw: Tensor, low: float, high: float) -> Tensor:
    """Squashes `raw` to a standard deviation from `low` to `high`. 0 gives their geometric mean."""
    return low * (math.log(high / low) * (raw.tanh() + 1) / 2).exp()


@dataclass(frozen=True)
class FlowSampler:
    """The trace is the S random steps: "time" [B, S], "start" [B, S, H, W], "end" [B, S, C, A]."""

    method: Literal["sde", "noise"]
    steps: int
    noise_level: float
    std_range: tuple[float, float]
    temperature: float
    predicted: tuple[int, int]
    """H and W."""
    executed: tuple[int, int]
    """C and A."""

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """The starting point; each step's noise; and one number, which picks Flow-SDE's step."""
        return (self.steps + 2, *self.predicted)

    def sample(self, field: Field, noise: Tensor, *, explore: bool) -> Sample:
        steps, rows = self.steps, torch.arange(len(noise), device=noise.device)[:, None]
        random = torch.arange(steps, device=noise.device).expand(len(noise), -1)
        times = (1 - random.double() / steps).float()  # Time embeddings would show more rounding.
        if self.method == "sde":
            random = (steps * torch.special.ndtr(noise[:, -1, 0, :1])).long().clamp(max=steps - 1)
        path, log_probs = [noise[:, :1]], []
        for k in range(steps):
            point, normal = self._step(field, path[-1], times[:, k, None])
            drawn = (random == k).any(1)[:, None, None, None] & explore
            draw = normal.loc + normal.scale * self._cut(noise[:, k + 1, None])
            self._cut(point).copy_(torch.where(drawn, draw, self._cut(point)))
            path.append(point)
            log_probs.append(normal.log_prob(self._cut(point)))
        points = torch.cat(path, 1)
        trace = {
            "time": times[rows, random],
            "start": points[rows, random],
            "end": self._cut(points)[rows, random + 1],
        }
        log_prob = self._joint(torch.cat(log_probs, 1)[rows, random], trace)
        return Sample(self._cut(points[:, -1]), trace, log_prob)

    def guided(self, field: Field, noise: Tensor, planned: Tensor, weights: Tensor) -> Tensor:
        """Real-time chunking (arXiv 2506.07339): each Euler step is pulled so that the first of
        the actions [B, C, A] that it leads to come near `planned` [B, K, A], by `weights` [K]."""
        x = noise[:, :1]
        for k in range(self.steps):
            time = 1 - k / self.steps
            with torch.enable_grad():
                x = x.detach().requires_grad_()
                velocity = field(x, x.new_full((len(x), 1), time))[0]
                predicted = self._cut(x - time * velocity)[:, 0, : len(weights)]
                error = (planned - predicted) * weights[:, None]
                (guidance,) = torch.autograd.grad(predicted, x, error)
            gain = min((time**2 + (1 - time) ** 2) / max(time * (1 - time), 1e-9), _GUIDANCE)
            x = (x + (gain * guidance - velocity) / self.steps).detach()
        return self._cut(x[:, 0])

    def score(self, field: Field, trace: Tensors) -> tuple[Tensor, Tensor]:
        """Log-probability and entropy, [B, C, A] each."""
        _, normal = self._step(field, trace["start"], trace["time"])
        return self._joint(normal.log_prob(trace["end"]), trace), normal.entropy().sum(1)

    def _cut(self, x: Tensor) -> Tensor:
        return x[..., : self.executed[0], : self.executed[1]]

    def _joint(self, log_probs: Tensor, trace: Tensors) -> Tensor:
        """Flow-Noise's is the sum over the path, start included. A mean would shrink its ratio."""
        if self.method == "sde":
            return log_probs[:, 0]
        first = self._cut(trace["start"][:, 0])
        return log_probs.sum(1) - (first.square() + math.log(2 * math.pi)) / 2

    def _step(self, field: Field, x: Tensor, time: Tensor) -> tuple[Tensor, Normal]:
        """The Euler step's end [B, S, H, W], and the random step [B, S, C, A]."""
        delta, scale = 1 / self.steps, math.sqrt(self.temperature)
        velocity, raw = field(x, time)
        euler = x - delta * velocity
        if raw is None:
            level, time = scale * self.noise_level, time[..., None, None]
            return euler, sde_step(self._cut(x), self._cut(velocity), time, delta, level)
        std = scale * bounded_std(raw, *self.std_range)
        return euler, Normal(self._cut(euler).clone(), std, validate_args=False)
