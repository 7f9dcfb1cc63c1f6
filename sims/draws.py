"""Random numbers for a batch, in which each row depends on its own seed alone."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor


class Draws:
    """A stream for each key, so a row's numbers are the same in any batch and on any worker."""

    def __init__(self, keys: Iterable[tuple[int, ...]]) -> None:
        self._streams = [np.random.default_rng(key) for key in keys]

    def __len__(self) -> int:
        return len(self._streams)

    def __getitem__(self, rows: Tensor) -> "Draws":
        """The same streams, for some `rows`. A row that is there twice draws twice."""
        chosen = Draws(())
        chosen._streams = [self._streams[row] for row in rows.tolist()]
        return chosen

    def uniform(self, *shape: int) -> Tensor:
        """float32 [B, *shape] in [0, 1)."""
        return torch.from_numpy(np.stack([s.random(shape, np.float32) for s in self._streams]))

    def normal(self, *shape: int) -> Tensor:
        """float32 [B, *shape], standard normal."""
        rows = [stream.standard_normal(shape, np.float32) for stream in self._streams]
        return torch.from_numpy(np.stack(rows))

    def between(self, low: tuple[float, ...], high: tuple[float, ...], *shape: int) -> Tensor:
        """float32 [B, *shape, len(low)], uniform in the box from `low` to `high`."""
        return torch.lerp(torch.tensor(low), torch.tensor(high), self.uniform(*shape, len(low)))

    def fork(self) -> "Draws":
        """New streams. However much is drawn from them, these go on as they would have."""
        return Draws((int(stream.integers(2**63)),) for stream in self._streams)
