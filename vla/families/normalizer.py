"""A published model's normalisation, kept with the statistics that it comes from."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from vla.errors import HoneError

Mode = Literal["identity", "mean_std", "min_max", "quantile"]
NAMES = ("mean", "std", "min", "max", "q01", "q99")
_NEEDS = {"identity": (), "mean_std": NAMES[:2], "min_max": NAMES[2:4], "quantile": NAMES[4:]}


class Normalizer(nn.Module):
    """To zero mean and unit spread, or a range onto [-1, 1], on the last axis.

    `eps` is added to the spread or the range. With `clip`, the result is cut to [-1, 1].
    """

    table: Tensor
    """[len(NAMES), size]."""
    known: Tensor
    """Which rows of the table there are statistics for."""
    mask: Tensor
    """The dimensions that are normalised. The others pass through."""

    def __init__(self, size: int, mode: Mode, eps: float = 1e-8, *, clip: bool = False) -> None:
        super().__init__()
        self.size, self.mode, self._eps, self.clip = size, mode, eps, clip
        table = torch.tensor([0, 1, -1, 1, -1, 1], dtype=torch.float64)
        self.register_buffer("table", table[:, None].repeat(1, size))
        self.register_buffer("known", torch.zeros(len(NAMES), dtype=torch.bool))
        self.register_buffer("mask", torch.ones(size, dtype=torch.bool))

    def load(self, statistics: object, where: str) -> None:
        """Take published `statistics`: arrays under NAMES, and perhaps a "mask"."""
        given = statistics if isinstance(statistics, Mapping) else {}
        if missing := [name for name in _NEEDS[self.mode] if given.get(name) is None]:
            raise HoneError(
                f"{where} lacks the statistics {' and '.join(missing)}. Restore them, or set "
                "policy.statistics=fresh and imitate demonstrations."
            )
        for row, name in enumerate(NAMES):
            if given.get(name) is not None:
                self.table[row], self.known[row] = self._vector(given[name], name, where), True
        if given.get("mask") is not None:
            self.mask.copy_(self._vector(given["mask"], "mask", where))

    def fit(self, samples: Tensor, floor: Tensor | float) -> None:
        """From `samples` [N, size]. No spread or half-range is left below `floor`.

        The floor goes into the statistics, so that the family's own tools see it too. Without it,
        a dimension that stood still in the data would be magnified without limit.
        """
        samples = samples.double().cpu()
        least = torch.as_tensor(floor, dtype=torch.float64)
        std, mean = torch.std_mean(samples, dim=0, correction=0)
        rows = [mean, std.maximum(least)]
        for tail in (0.0, 0.01):
            low, high = torch.from_numpy(np.quantile(samples.numpy(), [tail, 1 - tail], axis=0))
            centre, half = (low + high) / 2, ((high - low) / 2).maximum(least)
            rows += [centre - half, centre + half]
        self.table.copy_(torch.stack(rows))
        self.known.fill_(True)

    def statistics(self) -> dict[str, list[float]]:
        """Those that were loaded or fitted."""
        rows = zip(NAMES, self.table.tolist(), self.known.tolist(), strict=True)
        return {name: values for name, values, known in rows if known}

    def forward(self, x: Tensor) -> Tensor:
        centre, scale = self._affine()
        z = ((x - centre) / scale).float()
        return z.clamp(-1, 1) if self.clip else z

    def inverse(self, z: Tensor) -> Tensor:
        centre, scale = self._affine()
        return (centre + z * scale).float()

    def _affine(self) -> tuple[Tensor, Tensor]:
        if self.mode == "identity":
            return torch.zeros_like(self.table[0]), torch.ones_like(self.table[0])
        first, second = (self.table[NAMES.index(name)] for name in _NEEDS[self.mode])
        if self.mode == "mean_std":
            centre, scale = first, second + self._eps
        else:
            scale = (second - first + self._eps) / 2
            centre = first + scale
        return centre * self.mask, torch.where(self.mask, scale, 1.0)

    def _vector(self, values: Any, name: str, where: str) -> Tensor:
        try:
            vector = torch.as_tensor(values, dtype=torch.float64)
        except (TypeError, ValueError, RuntimeError):
            vector = torch.tensor(torch.nan)
        if vector.ndim != 1 or not vector.isfinite().all():
            raise HoneError(f"In {where}, {name} is not a list of finite numbers. Restore it.")
        if len(vector) != self.size:
            raise HoneError(
                f"{where} has {len(vector)} dimensions, and this robot has {self.size}. To move "
                "the model to it, set policy.statistics=fresh and imitate demonstrations."
            )
        return vector
