"""What crosses between Ray's processes: tensors, weights, and failures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
import torch
from numpy.typing import NDArray
from ray.exceptions import RayError, RayTaskError
from torch import Tensor

from algos.cluster.config import Lost
from vla.errors import HoneError

Ref = Any
"""A `ray.ObjectRef`. Inside a dataclass or a list, Ray passes it on without fetching it."""
Handle = Any
"""Of a Ray actor."""


@dataclass(frozen=True)
class Weights:
    """A policy by reference. Ray copies `trained` to a node once, for all its workers."""

    checkpoint: str
    """A file that has what is frozen, or names it."""
    trained: Ref | None = None
    """What learns, if it has moved on since."""
    instructions: Ref | None = None
    """For `Policy.read_ahead`."""


def send_tensors_as_arrays() -> None:
    """From this process. Ray stores an array without pickling it, and any device can take it."""
    ray.util.register_serializer(Tensor, serializer=_pack, deserializer=_unpack)


def fetch(ref: Ref, timeout: float | None = None) -> Any:
    """`ray.get`. A worker's HoneError is raised as it was, and its death or silence as Lost."""
    try:
        return ray.get(ref, timeout=timeout)
    except RayTaskError as error:
        cause = error.cause
        if isinstance(cause, HoneError | Lost | torch.OutOfMemoryError):
            raise cause from None
        if isinstance(cause, RayError):  # What it was given had been lost.
            raise Lost(_brief(cause)) from error
        raise
    except RayError as error:
        raise Lost(_brief(error)) from error


def _brief(error: Exception) -> str:
    return type(error).__name__


def _pack(tensor: Tensor) -> tuple[NDArray[np.uint8], torch.dtype, tuple[int, ...]]:
    flat = tensor.detach().cpu().reshape(-1)
    flat = flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).numpy(), tensor.dtype, tuple(tensor.shape)


def _unpack(packed: tuple[NDArray[np.uint8], torch.dtype, tuple[int, ...]]) -> Tensor:
    data, dtype, shape = packed
    tensor = torch.empty(shape, dtype=dtype)  # A copy, since Ray's memory is shared and read-only.
    if data.size:
        tensor.view(-1).view(torch.uint8).numpy()[:] = data
    return tensor
