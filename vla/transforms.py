"""Changes of convention at a policy's edge. Each has its inverse."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from vla.errors import HoneError

T = TypeVar("T")


class Standardize(nn.Module):
    """Zero mean and unit spread on the last axis, safe against what the data did not show.

    A dimension that was constant reads as 0 whatever it holds later, since nothing was learned
    about it. One that barely moved is not magnified beyond 1 / MIN_SCALE. All are cut at +-LIMIT.
    """

    CONSTANT_BELOW = 1e-4
    MIN_SCALE = 0.02
    LIMIT = 10.0

    mean: Tensor
    scale: Tensor
    varies: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("varies", torch.ones(size, dtype=torch.bool))

    def fit(self, samples: Tensor) -> None:
        """Take the statistics from `samples` [N, size]."""
        std, mean = torch.std_mean(samples.double(), dim=0, correction=0)
        self.mean.copy_(mean)
        self.scale.copy_(std.clamp(min=self.MIN_SCALE))
        self.varies.copy_(std >= self.CONSTANT_BELOW)

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.scale).clamp(-self.LIMIT, self.LIMIT) * self.varies

    def inverse(self, z: Tensor) -> Tensor:
        return self.mean + z * self.scale * self.varies


class Rescale(nn.Module):
    """Maps the range from `low` to `high` onto [-1, 1]. The inverse never leaves that range."""

    low: Tensor
    high: Tensor

    def __init__(self, low: Sequence[float], high: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("low", torch.tensor(low, dtype=torch.float32))
        self.register_buffer("high", torch.tensor(high, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return 2 * (x - self.low) / (self.high - self.low) - 1

    def inverse(self, z: Tensor) -> Tensor:
        return torch.lerp(self.low, self.high, (z.clamp(-1, 1) + 1) / 2)


@dataclass(frozen=True)
class Rename:
    """Gives keys their new `names`."""

    names: dict[str, str]

    def __post_init__(self) -> None:
        new = list(self.names.values())
        if twice := [name for name in new if new.count(name) > 1]:
            raise HoneError(f"{self.names} maps two names to {twice[0]!r}. Give each its own.")

    def __call__(self, data: Mapping[str, T]) -> dict[str, T]:
        return {self.names[key]: value for key, value in data.items()}

    def inverse(self, data: Mapping[str, T]) -> dict[str, T]:
        return Rename({new: old for old, new in self.names.items()})(data)
