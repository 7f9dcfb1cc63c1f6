"""A limit on the tensors that a network makes, for when a file's header gives their sizes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from vla.memory import size

_BY_SHAPE = {torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full}


class AllocationError(Exception):
    """Its message is the size that was asked for."""


class AllocationLimit(TorchFunctionMode):
    """Within it, a new tensor that would go beyond a limit raises before it takes any memory."""

    def __init__(self, *, each: float, total: float, count: int) -> None:
        """`each` and `total` are bytes."""
        super().__init__()
        self._each, self._total, self._count = each, total, count
        self._bytes = self._made = 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if (numbers := _numbers(func, args, kwargs)) is not None:
            real = torch.device(kwargs.get("device") or torch.get_default_device()).type != "meta"
            wanted = numbers * (kwargs.get("dtype") or torch.get_default_dtype()).itemsize * real
            self._bytes, self._made = self._bytes + wanted, self._made + 1
            if wanted > self._each or self._bytes > self._total:
                raise AllocationError(f"a network of {size(min(self._bytes, 10**30))} or more")
            if self._made > self._count:
                raise AllocationError(f"a network of over {self._count:,} tensors")
        return func(*args, **kwargs)


def _numbers(func: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int | None:
    """The number of elements, if the call makes a tensor from a size."""
    shape: Any
    if func in _BY_SHAPE:
        shape = kwargs.get("size", args[0] if args and not isinstance(args[0], int) else args)
    elif func is torch.eye and args:
        shape = args[0], args[-1]
    elif func is torch.linspace:
        shape = args[2:3]
    elif func is torch.arange and args and all(isinstance(n, int) for n in args):
        start, end, step = (*args, 1)[:3] if len(args) > 1 else (0, args[0], 1)
        shape = (abs((end - start) // (step or 1)),)
    else:
        return None
    plain = isinstance(shape, tuple | list) and all(isinstance(n, int) for n in shape)
    return math.prod(shape) if plain else None
