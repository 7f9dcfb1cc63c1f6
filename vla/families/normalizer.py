"""A published model's normalisation, kept with the statistics that it comes from."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from vla.buffers import OptionalBuffers
from vla.errors import HoneError

Mode = Literal["identity", "mean_std", "min_max", "quantile"]
NAMES = ("mean", "std", "min", "max", "q01", "q99")
_NEEDS = {"identity": (), "mean_std": NAMES[:2], "min_max": NAMES[2:4], "quantile": NAMES[4:]}
_RARE = 2.0
"""How far beyond a quantile an extreme counts as rare, in widths of the quantile range."""
_NO_BOUND = 1e30


class Normalizer(OptionalBuffers):
    """To zero mean and unit variance, or a range onto [-1, 1], on the last axis.

    `eps` is added to the standard deviation or the range. `clip` clips the result to [-1, 1].
    """

    bounds: Tensor | None
    """[2, size]: what inputs are cut to, if the data had outliers."""

    def __init__(self, size: int, mode: Mode, eps: float = 1e-8, *, clip: bool = False) -> None:
        super().__init__()
        self.size, self.mode, self._eps, self.clip = size, mode, eps, clip
        table = torch.tensor([0, 1, -1, 1, -1, 1], dtype=torch.float64)
        self.table = nn.Buffer(table[:, None].repeat(1, size))
        """[len(NAMES), size]."""
        self.known = nn.Buffer(torch.zeros(len(NAMES), dtype=torch.bool))
        """Which rows of the table there are statistics for."""
        self.mask = nn.Buffer(torch.ones(size, dtype=torch.bool))
        """The dimensions that are normalised. The others pass through."""
        self.register_optional("bounds", torch.float64, 2, size)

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

    def fit(self, samples: Tensor, floor: Tensor | float, *, keep_rare: bool = False) -> None:
        """From `samples` [N, size], NaN for outliers. No std or half-range is below `floor`.

        The floor goes into the statistics, so that the family's own tools see it too. Without it,
        a dimension that stood still in the data would be magnified without limit. With `keep_rare`,
        a quantile that would leave values far outside [-1, 1] gives way to the extreme.
        """
        x = samples.double().cpu().numpy()
        least = torch.as_tensor(floor, dtype=torch.float64).cpu()
        mean, std = torch.from_numpy(np.stack([np.nanmean(x, 0), np.nanstd(x, 0)]))
        rows = [mean, std.maximum(least)]
        ends, inner = torch.from_numpy(np.nanquantile(x, [[0, 1], [0.01, 0.99]], axis=0))
        if keep_rare:
            inner = torch.where((ends - inner).abs() > _RARE * inner.diff(dim=0), ends, inner)
        for low, high in (ends, inner):
            centre, half = (low + high) / 2, ((high - low) / 2).maximum(least)
            rows += [centre - half, centre + half]
        self.table.copy_(torch.stack(rows))
        self.known.fill_(True)
        low, high = rows[2:4]
        room = torch.where(torch.from_numpy(np.isnan(x).any(0)), high - low, _NO_BOUND)
        self.store("bounds", torch.stack([low - room, high + room]) if np.isnan(x).any() else None)

    def statistics(self) -> dict[str, list[float]]:
        """Those that were loaded or fitted."""
        rows = zip(NAMES, self.table.tolist(), self.known.tolist(), strict=True)
        return {name: values for name, values, known in rows if known}

    def forward(self, x: Tensor) -> Tensor:
        centre, scale = self._affine()
        x = x if self.bounds is None else x.clamp(*self.bounds.to(x))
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
                f"{where} has {len(vector)} dimensions, and this robot has {self.size}. It is for "
                "other joints, or another number of arms. To move the model to this robot, set "
                "policy.statistics=fresh and imitate demonstrations."
            )
        return vector
