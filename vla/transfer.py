"""Copies from the host to a device that do not wait for the device.

A plain `.to(device)`, `torch.tensor(..., device=)` or `new_tensor` waits for all queued work, and
so does indexing by a list, by a mask or by a tensor on the host.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`. A copy to the host still waits, since it is about to be read."""
    if tensor.device == device:
        return tensor
    return tensor.to(device, non_blocking=tensor.device.type == "cpu")


def constant(values: Any, like: Tensor) -> Tensor:
    """`like.new_tensor(values)`."""
    return send(torch.tensor(values, dtype=like.dtype), like.device)


def indices(values: Any, like: Tensor) -> Tensor:
    """Integers, in a list or an array, with which to index `like`."""
    return send(torch.as_tensor(values, dtype=torch.long), like.device)


def columns_of(tensor: Tensor, columns: Sequence[int]) -> Tensor:
    """`tensor[..., columns]`."""
    return tensor[..., indices(columns, tensor)]
