"""Sampling from a diffusion model of actions, with DPPO's log-probabilities (arXiv 2409.00588).

A denoising step is a Gaussian draw, so a chunk's log-probability is the sum over the steps that RL
tunes. As in `sampler`, only what is executed gets exploration noise and a log-probability.

DDIM explores by DDPM's steps too. All its own randomness is in the starting point, which has no
gradient, and which would drown the effect of a little added noise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor
from torch.distributions import Normal

from vla.errors import HoneError
from vla.policy import Sample, Tensors
from vla.transfer import send

Denoiser = Callable[[Tensor, Tensor], Tensor]
"""From x [B, S, H, A] and the timesteps [B, S]: the predicted noise, or the predicted actions."""
Betas = Literal["squaredcos_cap_v2", "linear", "scaled_linear"]


@dataclass(frozen=True)
class NoiseSchedule:
    """x(t) = sqrt(signal[t]) actions + sqrt(1 - signal[t]) noise."""

    timesteps: int = 100
    betas: Betas = "squaredcos_cap_v2"
    beta_range: tuple[float, float] = (1e-4, 0.02)
    predicts: Literal["epsilon", "sample"] = "epsilon"
    clip: float | None = 1.0
    """The bound on the predicted actions at each step."""

    @cached_property
    def signal(self) -> Tensor:
        """[timesteps]: ᾱ. In float32, whose rounding shows at the noisiest timesteps."""
        count, (first, last) = self.timesteps, self.beta_range
        if self.betas == "squaredcos_cap_v2":
            times = torch.linspace(0, 1, count + 1, dtype=torch.float64, device="cpu")
            left = ((times + 0.008) / 1.008 * math.pi / 2).cos().square()
            betas = (1 - left[1:] / left[:-1]).clamp(max=0.999).float()
        else:
            power = 2 if self.betas == "scaled_linear" else 1
            ends = first ** (1 / power), last ** (1 / power)
            betas = torch.linspace(*ends, count, device="cpu") ** power
        return (1 - betas).cumprod(0)

    def loss(self, denoiser: Denoiser, actions: Tensor, repeats: int = 1) -> Tensor:
        """[B, H]: the squared error for `actions` [B, H, A], at `repeats` random timesteps each."""
        times = torch.randint(self.timesteps, (len(actions), repeats), device=actions.device)
        signal, actions = send(self.signal, times.device)[times][..., None, None], actions[:, None]
        noise = torch.randn_like(actions.expand(-1, repeats, -1, -1))
        predicted = denoiser(signal.sqrt() * actions + (1 - signal).sqrt() * noise, times)
        return (
            (predicted - (noise if self.predicts == "epsilon" else actions)).square().mean((1, 3))
        )


@dataclass(frozen=True)
class DiffusionSampler:
    """The trace is the S tuned steps: "start" [B, S, H, A], and "end" [B, S, C, A]."""

    schedule: NoiseSchedule
    scheduler: Literal["DDPM", "DDIM"]
    steps: int
    tuned_steps: int
    """The last steps, in which it explores."""
    min_std: float
    """Of each of those."""
    temperature: float
    predicted: tuple[int, int]
    """H and A."""
    executed: slice
    """The C of those H actions."""

    def __post_init__(self) -> None:
        if self.steps > self.schedule.timesteps:
            raise HoneError(
                f"The model has learned {self.schedule.timesteps} timesteps, so it cannot take "
                f"{self.steps} denoising steps. Lower the steps."
            )

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """The starting point, and each step's noise."""
        return (self.steps + 1, *self.predicted)

    def sample(self, denoiser: Denoiser, noise: Tensor, *, explore: bool) -> Sample:
        x, starts, ends, log_probs = noise[:, :1], [], [], []
        for k in range(self.steps):
            start = x
            mean, std, implicit = self._step(denoiser, start, slice(k, k + 1))
            x = implicit if self.scheduler == "DDIM" else mean + std * noise[:, k + 1, None]
            if k < self._first_tuned:
                continue
            normal = self._exploration(mean, std)
            if explore:
                draw = normal.loc + normal.scale * noise[:, k + 1, None, self.executed]
                x[:, :, self.executed] = draw
            starts.append(start)
            ends.append(x[:, :, self.executed])
            log_probs.append(normal.log_prob(ends[-1]))
        trace = {"start": torch.cat(starts, 1), "end": torch.cat(ends, 1)}
        return Sample(x[:, 0, self.executed], trace, torch.cat(log_probs, 1).sum(1))

    def score(self, denoiser: Denoiser, trace: Tensors) -> tuple[Tensor, Tensor]:
        """Log-probability and entropy, [B, C, A] each."""
        tuned = slice(self._first_tuned, None)
        normal = self._exploration(*self._step(denoiser, trace["start"], tuned)[:2])
        return normal.log_prob(trace["end"]).sum(1), normal.entropy().sum(1)

    @property
    def _first_tuned(self) -> int:
        return max(self.steps - self.tuned_steps, 0)

    def _exploration(self, mean: Tensor, std: Tensor) -> Normal:
        scale = self.temperature**0.5 * std.clamp(min=self.min_std)
        return Normal(mean[:, :, self.executed], scale, validate_args=False)

    def _step(self, denoiser: Denoiser, x: Tensor, steps: slice) -> tuple[Tensor, Tensor, Tensor]:
        """After each of `steps`: DDPM's mean [B, S, H, A] and std [S, 1, 1], and DDIM's point."""
        schedule, stride = self.schedule, self.schedule.timesteps // self.steps
        times = stride * torch.arange(self.steps - 1, -1, -1, device=x.device)[steps]
        signals = torch.cat([x.new_ones(stride), send(schedule.signal, x.device)])[:, None, None]
        now, then = signals[times + stride], signals[times]
        output = denoiser(x, times.expand(len(x), -1))
        if schedule.predicts == "epsilon":
            actions, noise = (x - (1 - now).sqrt() * output) / now.sqrt(), output
        else:
            actions, noise = output, (x - now.sqrt() * output) / (1 - now).sqrt()
        actions = actions.clamp(-schedule.clip, schedule.clip) if schedule.clip else actions
        implicit, kept = then.sqrt() * actions + (1 - then).sqrt() * noise, now / then
        mean = (then.sqrt() * (1 - kept) * actions + kept.sqrt() * (1 - then) * x) / (1 - now)
        return mean, ((1 - then) / (1 - now) * (1 - kept)).sqrt(), implicit
