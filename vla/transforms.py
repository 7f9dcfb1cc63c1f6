"""Normalisation of states and actions at a policy's edge."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vla import outliers, rotation_detection
from vla.buffers import OptionalBuffers
from vla.rotations import Rotations
from vla.spec import Spec


class Standardize(nn.Module):
    """Zero mean and unit variance on the last axis, safe against what the data did not show.

    A dimension that was constant reads as 0 whatever it holds later, since nothing was learned
    about it. One that barely moved is not magnified beyond 1 / MIN_SCALE. All are cut at +-LIMIT.
    """

    CONSTANT_BELOW = 1e-4
    MIN_SCALE = 0.02
    LIMIT = 10.0

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(size))
        self.scale = nn.Buffer(torch.ones(size))
        self.varies = nn.Buffer(torch.ones(size, dtype=torch.bool))

    def fit(self, samples: Tensor) -> None:
        """Take the statistics from `samples` [N, size]."""
        std, mean = torch.std_mean(samples.double(), dim=0, correction=0)
        self.mean.copy_(mean)
        self.scale.copy_(std.clamp(min=self.MIN_SCALE))
        self.varies.copy_(std >= self.CONSTANT_BELOW)

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.scale).clamp(-self.LIMIT, self.LIMIT) * self.varies


class StandardizeState(Standardize, OptionalBuffers):
    """For a robot's state: rotations are unwrapped first, and outliers do not set the scale."""

    unbounded: Tensor | None
    """It exists if there was nothing to fit. Beyond LIMIT, a value then grows by its logarithm."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec.state_size)
        self._columns = rotation_detection.state_columns(spec)
        self.rotations = Rotations(spec.state_size)
        self.register_optional("unbounded", torch.bool)

    def fit(self, samples: Tensor) -> None:
        if not samples.numel():
            return
        self.store("unbounded", None)
        samples = samples.detach().double().cpu()
        self.rotations.set(rotation_detection.in_states(samples.numpy(), self._columns))
        super().fit(samples := self.rotations.unwrap(samples))
        far = outliers.in_states(rows := samples.numpy())
        for column in np.flatnonzero(far.any(0)).tolist():
            kept = rows[~far[:, column], column]
            self.mean[column], self.scale[column] = kept.mean(), max(kept.std(), self.MIN_SCALE)

    def fit_nothing(self) -> None:
        """Called if there are no samples. Unless fitted before, the state keeps its own units."""
        if not self.mean.any() and (self.scale == 1).all() and self.varies.all():
            self.store("unbounded", True)

    def forward(self, x: Tensor) -> Tensor:
        z = super().forward(self.rotations.unwrap(x))
        return z if self.unbounded is None else z + (x - z).sign() * (x - z).abs().log1p()


class Rescale(nn.Module):
    """Maps the range from `low` to `high` onto [-1, 1]. The inverse never leaves that range."""

    def __init__(self, low: Sequence[float], high: Sequence[float]) -> None:
        super().__init__()
        self.low = nn.Buffer(torch.tensor(low, dtype=torch.float32))
        self.high = nn.Buffer(torch.tensor(high, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return 2 * (x - self.low) / (self.high - self.low) - 1

    def inverse(self, z: Tensor) -> Tensor:
        return torch.lerp(self.low, self.high, (z.clamp(-1, 1) + 1) / 2)
