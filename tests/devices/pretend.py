"""A pretend accelerator. It computes on the CPU, and keeps CUDA's rules.

It refuses operands on two devices, `.numpy()`, a generator of the CPU's, and what CUDA has no
kernel for. It also notes each place where the host would wait for the device.

Importing this registers a backend with torch for good, so only a process of its own may.
"""

import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_map_only

aten, HOST = torch.ops.aten, torch.device("cpu")
_ROOT = f"{Path(__file__).resolve().parents[2]}/"
_PASSED_OVER = (__file__, "site-packages", "<", "vla/transfer.py")


class _Counters(threading.local):
    def __init__(self):
        self.all = []


_counters = _Counters()


@contextmanager
def waits():
    """Counts this thread's waits in the block, by the innermost "file:function" of the project."""
    _counters.all.append(found := Counter())
    try:
        yield found
    finally:
        _counters.all.pop()


def _wait():
    if not _counters.all:
        return
    frame = sys._getframe()
    while any(part in (file := frame.f_code.co_filename) for part in _PASSED_OVER):
        frame = frame.f_back
    name = frame.f_code.co_qualname.partition(".<")[0]
    for counter in _counters.all:
        counter[f"{file.removeprefix(_ROOT)}:{name}"] += 1


class Event:
    """It happens when it is recorded, or if a test has set `busy_until`, no earlier than that."""

    busy_until = 0.0

    def __init__(self, enable_timing=False):
        self._time = None

    def record(self, stream=None):
        self._time = max(time.perf_counter(), Event.busy_until)

    def query(self):
        return time.perf_counter() >= self._time

    def synchronize(self):
        _wait()
        time.sleep(max(self._time - time.perf_counter(), 0))

    def elapsed_time(self, end):
        return 1000 * (end._time - self._time)


class _Backend(backend_registration._DummyBackendModule):
    """What `torch.cuda` is to CUDA. Its random numbers are the CPU's."""

    Event = Event

    def current_stream(self, device=None):
        return None

    def synchronize(self, device=None):
        _wait()

    def device(self, device):
        return nullcontext()

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


backend_registration._setup_privateuseone_for_python_backend("pretend", _Backend())
DEVICE = torch.device("pretend", 0)
torch.autograd.set_multithreading_enabled(False)


def _swap(one, other):
    """Unlike torch's own, it lets a parameter move while it is referred to, as CUDA does."""
    one.__class__, other.__class__ = other.__class__, one.__class__
    one.__dict__, other.__dict__ = other.__dict__, one.__dict__
    torch._C._swap_tensor_impl(one, other)


torch.utils.swap_tensors = _swap
torch.__future__.set_swap_module_params_on_conversion(True)  # Parameters keep their identity.


class DeviceTensor(torch.Tensor):
    """`held` has its numbers."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        self = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        self.held = held
        return self

    def __repr__(self):
        return f"DeviceTensor({self.held})"

    def __format__(self, spec):
        return repr(self) if self.ndim else format(self.item(), spec)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(vars(self) | {"held": copy.held})
        return memo.setdefault(id(self), copy)

    def __reduce_ex__(self, protocol):
        return torch.Tensor.to, (self.detach().cpu(), DEVICE)

    @property
    def data(self):
        return torch.Tensor.data.__get__(self)

    @data.setter
    def data(self, value):
        torch.Tensor.data.__set__(self, value)
        self.held = value.held

    def untyped_storage(self):
        return self.held.untyped_storage()

    def data_ptr(self):
        return self.held.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy.")
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, *args, **kwargs or {})


_COPIES = {aten.copy_, aten._to_copy}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READ_BY_HOST = {
    *(aten._local_scalar_dense, aten.equal, aten.allclose, aten.is_nonzero),
    *(aten.nonzero, aten.masked_select, aten.bincount),  # The size of the result is in the data.
    *(aten._unique2, aten.unique_dim, aten.unique_consecutive),
    *(aten._linalg_eigh, aten._linalg_svd, aten._linalg_check_errors),
}
_FLOATS_ONLY = {
    *(aten.mm, aten.bmm, aten.addmm, aten.mv, aten.dot, aten.convolution),
    *(aten.upsample_bilinear2d, aten._upsample_bilinear2d_aa, aten.avg_pool2d),
    *(aten.upsample_bicubic2d, aten._upsample_bicubic2d_aa),
}


def _run(op, *args, **kwargs):
    """Do `op` on the CPU, if CUDA would do it."""
    wrappers, strays, kind = {}, [], op.overloadpacket

    def unwrap(x):
        if isinstance(x, DeviceTensor):
            wrappers[id(x.held)] = x
            return x.held
        if isinstance(x, torch.Tensor):
            strays.append(x)
        elif isinstance(x, list | tuple):
            return [unwrap(part) for part in x]
        elif isinstance(x, torch.Generator):
            raise RuntimeError(f"{op}: expected a generator of {DEVICE}, but found the CPU's.")
        return HOST if isinstance(x, torch.device) else x

    def wrap(x):
        if isinstance(x, torch.Tensor):
            return wrappers[id(x)] if id(x) in wrappers and _writes(op) else DeviceTensor(x)
        return type(x)(map(wrap, x)) if isinstance(x, list | tuple) else x

    plain, options = unwrap(args), {name: unwrap(x) for name, x in kwargs.items()}
    to_host = kwargs.get("device") == HOST or (kind is aten.copy_ and plain[0] is args[0])
    if kind in _COPIES:
        blocking = strays and strays[0].ndim and not (args[2:] and args[2])
        if (to_host or blocking) and args[0].numel():
            _wait()
    else:
        _check(op, args, kwargs, strays)
    result = op(*plain, **options)
    if to_host:
        return result
    if torch.Tag.inplace_view in _tags(op):
        return return_and_correct_aliasing(op, args, kwargs, DeviceTensor(result))
    return wrap(result)


def _check(op, args, kwargs, strays):
    """`strays` are its operands on the CPU. One with no axes counts as a plain number."""
    kind = op.overloadpacket
    if kind in _INDEXING:
        indices = [index for index in args[1] if index is not None]
        strays = [x for x in strays if all(x is not index for index in indices)]
        masks = any(index.dtype == torch.bool for index in indices)
        fills = kind is not aten.index and len(indices) == 1 and not args[2].ndim
        if (masks and not fills) or not all(isinstance(x, DeviceTensor) for x in indices):
            _wait()
    elif kind in _READ_BY_HOST or (op is aten.repeat_interleave.Tensor and not kwargs):
        _wait()
    elif kind in _FLOATS_ONLY and not args[0].is_floating_point():
        raise NotImplementedError(f"{op} is not implemented for {args[0].dtype} on {DEVICE}.")
    if any(x.ndim or kind is aten.stack or (_writes(op) and x is args[0]) for x in strays):
        raise RuntimeError(
            f"{op}: expected all tensors to be on the same device, but found {DEVICE} and cpu."
        )


@cache
def _writes(op):
    return op._schema.is_mutable


@cache
def _tags(op):
    return set(op.tags)


def _copy_from(source, target, non_blocking=False):
    """`torch.tensor(..., device=)` gets here, since it bypasses `__torch_dispatch__`."""
    return _run(aten.copy_.default, target, source, non_blocking)


def _through_host(op, *args):
    """For a packed GRU, whose lengths belong on the CPU, and whose cell has no kernel there."""
    first, second = op(*tree_map_only(DeviceTensor, torch.Tensor.cpu, args))
    return first.to(DEVICE), second.to(DEVICE) if second.is_floating_point() else second


def _autocast(op, dtype, *args, **kwargs):
    def cast(x):
        return x.to(dtype) if isinstance(x, DeviceTensor) and x.dtype in _CAST else x

    with torch.autocast(DEVICE.type, enabled=False):
        return op(*map(cast, args), **{name: cast(x) for name, x in kwargs.items()})


_FACTORIES = "empty empty_strided arange linspace eye randperm triu_indices tril_indices"
_CAST = (torch.float32, torch.bfloat16)
_AUTOCAST = {
    torch.bfloat16: "linear matmul mm bmm addmm baddbmm einsum conv1d conv2d conv3d convolution "
    "conv_transpose1d scaled_dot_product_attention",
    torch.float32: "layer_norm group_norm",
}
_kernels, _fallbacks = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
_kernels.impl("_copy_from", _copy_from, "PrivateUse1")
_kernels.impl("_local_scalar_dense", partial(_run, aten._local_scalar_dense.default), "PrivateUse1")
for _op in (aten.gru.data, aten._pack_padded_sequence.default):
    _kernels.impl(_op, partial(_through_host, _op), "AutogradPrivateUse1")
_fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
for _packet in (getattr(aten, name) for name in _FACTORIES.split()):
    for _op in (getattr(_packet, name) for name in _packet.overloads()):
        if any(argument.name == "device" for argument in _op._schema.arguments):
            _kernels.impl(_op, partial(_run, _op), "PrivateUse1")
for _dtype, _names in _AUTOCAST.items():
    for _op in (getattr(aten, name).default for name in _names.split()):
        _kernels.impl(_op, partial(_autocast, _op, _dtype), "AutocastPrivateUse1")
