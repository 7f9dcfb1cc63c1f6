"""What the flow-matching families share. Each gives a prefix and a velocity, and gets RL."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import torch
from torch import Tensor, nn

from vla.config import Positive
from vla.errors import HoneError
from vla.families.family import Family, FamilyConfig
from vla.heads.sampler import FlowSampler
from vla.layers import mlp
from vla.policy import Sample, Score, Tensors


@dataclass(kw_only=True)
class FlowFamilyConfig(FamilyConfig):
    of_model = (*FamilyConfig.of_model, "steps")

    method: Literal["sde", "noise"] = "sde"
    """Likelihood for RL: Flow-SDE makes one denoising step stochastic, and Flow-Noise all."""
    steps: Annotated[int | None, Positive] = None
    """Euler steps from noise to an action. By default, the checkpoint's."""
    noise_level: Annotated[float, Positive] = 0.5
    """Scale of Flow-SDE's exploration noise."""
    std_range: tuple[Annotated[float, Positive], Annotated[float, Positive]] = (0.08, 0.16)
    """Bounds on the standard deviation that Flow-Noise learns for a denoising step."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.std_range[0] > self.std_range[1]:
            raise HoneError("std_range must be [min,max].")


def time_embedding(time: Tensor, width: int, shortest: float, longest: float) -> Tensor:
    """[B, width]: sines and cosines of `time`, with periods from `shortest` to `longest`.

    In float64, since the fastest usually goes round 250 times between 0 and 1.
    """
    fractions = torch.linspace(0, 1, width // 2, dtype=torch.float64, device=time.device)
    angles = 2 * math.pi * time[:, None].double() / (shortest * (longest / shortest) ** fractions)
    return torch.cat([angles.sin(), angles.cos()], 1).float()


def apply_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """The rotary position embedding of `x` [..., D], given those of its angles [..., D / 2]."""
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


class FlowFamily(Family):
    """A subclass calls `set_flow` last. Its `encode` keeps the robot's raw state as "state"."""

    config: FlowFamilyConfig
    is_flow = True

    @abstractmethod
    def prefix(self, encoded: Tensors) -> tuple[Any, Tensor]:
        """What every step attends to, and features [B, width] for a value function."""

    @abstractmethod
    def velocity(self, prefix: Any, x: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """At `x` [B, H, W] and `time` [B]: the velocity, and the expert's last layer [B, H, E]."""

    def set_flow(self, *, padded: int, steps: int, hidden: int) -> None:
        """The model's action width W, its own number of steps, and its expert's width E."""
        config, size = self.config, self.spec.action_size
        if size > padded:
            raise HoneError(
                f"{config.source} has room for {padded} action dimensions, and this robot has "
                f"{size}. Choose another model."
            )
        self._sampler = FlowSampler(
            config.method,
            config.steps or steps,
            config.noise_level,
            config.std_range,
            config.temperature,
            predicted=(self.horizon, padded),
            executed=(self.chunk, size),
        )
        self.noise_shape = self._sampler.noise_shape
        self.spread: nn.Module | None = None
        """Predicts Flow-Noise's standard deviation. It only explores, so it is not exported."""
        if config.method == "noise":
            self.spread = mlp(hidden, (128, 64), size, last_gain=0.1)

    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        prefix, features = self._prefix(encoded)
        sample = self._sampler.sample(partial(self._field, prefix), noise, explore=explore)
        return self.for_robot(sample, encoded["state"], features.float())

    def continuation(
        self, encoded: Tensors, noise: Tensor, planned: Tensor, weights: Tensor
    ) -> Tensor:
        field, state = partial(self._field, self._prefix(encoded)[0]), encoded["state"]
        planned = self.embodiment.from_robot(planned, state)
        return self.embodiment.to_robot(self._sampler.guided(field, noise, planned, weights), state)

    def score(self, encoded: Tensors, trace: Tensors) -> Score:
        prefix, features = self._prefix(encoded)
        return Score(*self._sampler.score(partial(self._field, prefix), trace), features.float())

    def value_features(self, encoded: Tensors) -> Tensor:
        return self._prefix(encoded)[1].float()

    def imitation_loss(self, encoded: Tensors, actions: Tensor) -> Tensor:
        """Over the whole horizon, at times from Beta(1.5, 1), as these models were trained."""
        size, padded = actions.shape[-1], self.noise_shape[-1]
        actions = self.embodiment.from_robot(actions, encoded["state"])
        actions = nn.functional.pad(actions, (0, padded - size))
        noise = torch.randn_like(actions)
        time = 0.001 + 0.999 * torch.rand(len(actions), 1, device=actions.device) ** (2 / 3)
        x = torch.lerp(actions, noise, time[..., None])
        velocity = self._field(self._prefix(encoded)[0], x[:, None], time)[0][:, 0]
        return (velocity - (noise - actions)).square().mean(-1)

    def _prefix(self, encoded: Tensors) -> tuple[Any, Tensor]:
        with self.config.tuning.autocast(self.device):
            return self.prefix(encoded)

    def _field(self, prefix: Any, x: Tensor, time: Tensor) -> tuple[Tensor, Tensor | None]:
        with self.config.tuning.autocast(self.device):
            steps = [self.velocity(prefix, x[:, s], time[:, s]) for s in range(x.shape[1])]
        velocity, hidden = (torch.stack(parts, 1).float() for parts in zip(*steps, strict=True))
        raw = None if self.spread is None else self.spread(hidden[:, :, : self.chunk].detach())
        return velocity, raw
