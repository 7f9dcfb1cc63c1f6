"""Finds, on any device, the torch calls that would make the host wait for a GPU."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_TO_HOST = {"tolist", "numpy", "cpu", "__array__"}
_FROM_HOST = {"tensor", "as_tensor", "new_tensor"}
_BY_VALUE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class WaitsError(AssertionError):
    pass


class _Calls(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__name__", "") in _TO_HOST | _FROM_HOST:
            raise WaitsError(func.__name__)
        return func(*args, **(kwargs or {}))


class _Operators(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        elif func.overloadpacket is aten.lift_fresh:  # A list, perhaps as an index.
            waits = args[0].ndim > 0
        else:
            waits = _BY_VALUE & set(func.tags) or func.overloadpacket is aten._linalg_check_errors
        if waits:
            raise WaitsError(func)
        return func(*args, **(kwargs or {}))


@contextmanager
def no_waiting(device):
    """A tensor that is made without naming its device goes to `meta`, and so mixes with none."""
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.device("meta"), _Calls(), _Operators():
            yield
    finally:
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")
