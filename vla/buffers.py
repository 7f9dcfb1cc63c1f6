"""Buffers that exist only where a policy's data has called for them.

A checkpoint holds those that exist. One that lacks them loads as a policy that never had them.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


class OptionalBuffers(nn.Module):
    """Each buffer that `register_optional` declares is None until `store` or loading sets it."""

    def __init__(self) -> None:
        super().__init__()
        self._optional: dict[str, tuple[torch.dtype, tuple[int | None, ...]]] = {}
        self.register_buffer("_place", torch.empty(0), persistent=False)

    def register_optional(self, name: str, dtype: torch.dtype, *shape: int | None) -> None:
        """None in `shape` is an axis of any length."""
        self._optional[name] = dtype, shape
        self.register_buffer(name, None)

    def store(self, name: str, value: Any) -> None:
        """Set that buffer to a copy of `value`, or remove it with None."""
        if value is not None:
            dtype, device = self._optional[name][0], self.get_buffer("_place").device
            value = torch.as_tensor(value, dtype=dtype, device=device).clone()
        setattr(self, name, value)
        self.changed()

    def changed(self) -> None:
        """Called after an optional buffer is set, loaded or removed."""

    def take_from(self, weights: Mapping[str, Tensor], prefix: str) -> None:
        """Keep only those in `weights`. A misshapen one is left out, so loading rejects it."""
        for name, (_, shape) in self._optional.items():
            given = weights.get(prefix + name)
            fits = (
                given is not None
                and given.ndim == len(shape)
                and all(n in (None, size) for n, size in zip(shape, given.shape, strict=True))
            )
            self.store(name, given if fits else None)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self.take_from(*arguments[:2])
        super()._load_from_state_dict(*arguments, **options)


def take_optional(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Give `model` the optional buffers that are among `weights`, and no others."""
    for path, part in model.named_modules():
        if isinstance(part, OptionalBuffers):
            part.take_from(weights, f"{path}." if path else "")
