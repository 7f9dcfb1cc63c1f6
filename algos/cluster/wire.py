"""What crosses between Ray's processes: typed calls, tensors, weights, and failures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

import numpy as np
import ray
import torch
from numpy.typing import NDArray
from ray import ObjectRef
from ray.exceptions import RayError, RayTaskError
from torch import Tensor

from algos.retry import Lost
from vla.errors import HoneError
from vla.policy import Tensors

T = TypeVar("T")
R = TypeVar("R")
S = TypeVar("S")
P = ParamSpec("P")


@dataclass(frozen=True)
class RayActor(Generic[T]):
    """A Ray actor of the class T. Calls name the method itself, so that mypy checks them."""

    handle: Any
    name: str
    """Under which it reports its progress."""

    def submit(
        self, method: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> ObjectRef[R]:
        return getattr(self.handle, method.__name__).remote(*args, **kwargs)

    def submit_pair(
        self, method: Callable[Concatenate[T, P], tuple[R, S]], *args: P.args, **kwargs: P.kwargs
    ) -> tuple[ObjectRef[R], ObjectRef[S]]:
        """For two results, of which one can be fetched while the other stays on its node."""
        return getattr(self.handle, method.__name__).options(num_returns=2).remote(*args, **kwargs)

    def kill(self) -> None:
        ray.kill(self.handle)


def resolved(ref: ObjectRef[R]) -> R:
    """For a call's argument, which Ray replaces by its value unless it is in a container."""
    return cast(R, ref)


@dataclass(frozen=True)
class Weights:
    """A policy by reference."""

    checkpoint: str
    """A file that has what is frozen, or names it."""
    serial: str | None = None
    """Names the trainable weights, if they have changed since."""
    trained: ObjectRef[Tensors] | None = field(default=None, compare=False)
    """Those weights, unless they were broadcast. Ray copies them to a node once."""
    instructions: ObjectRef[Sequence[str]] | None = None
    """For `Policy.read_ahead`."""


def send_tensors_as_arrays() -> None:
    """From this process. Ray stores an array without pickling it, and any device can take it."""
    ray.util.register_serializer(Tensor, serializer=_pack, deserializer=_unpack)


def fetch(ref: ObjectRef[R], timeout: float | None = None) -> R:
    """`ray.get`. A worker's HoneError is raised as it was, and its death or silence as Lost."""
    try:
        return ray.get(ref, timeout=timeout)
    except RayTaskError as error:
        cause = error.cause
        if isinstance(cause, HoneError | Lost | torch.OutOfMemoryError):
            raise cause from None
        if isinstance(cause, RayError):  # What it was given had been lost.
            raise Lost(type(cause).__name__) from error
        raise
    except RayError as error:
        raise Lost(type(error).__name__) from error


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
