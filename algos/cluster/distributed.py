"""DDP and FSDP over torch.distributed: NCCL on GPUs, and gloo on CPUs."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

from algos.strategy import Strategy
from vla.pretrained.tuning import BLOCK

T = TypeVar("T")
UNIT = 2**20
"""A block with this many trainable weights is gathered when it runs, and then let go."""


class _CallWrapper(nn.Module):
    """DDP and FSDP act when a module is called. So all work on an objective goes through this."""

    def __init__(self, objective: nn.Module) -> None:
        super().__init__()
        self.objective, self.norms = objective, nn.ModuleList()

    def forward(self, work: Callable[[], T]) -> T:
        return work()


class _Distributed(Strategy):
    def __init__(self, device: torch.device) -> None:
        """The process must be in torch.distributed's default group already."""
        self.rank, self.size, self._device = dist.get_rank(), dist.get_world_size(), device

    def gather(self, values: Tensor) -> Tensor:
        own = values.detach().to(self._device).contiguous()
        each = [torch.empty_like(own) for _ in range(self.size)]
        dist.all_gather(each, own)
        return torch.stack(each).to(values.device)


class DDPStrategy(_Distributed):
    """DDP: each learner holds everything."""

    def adopt(self, objective: nn.Module) -> None:
        # Parameters can go unused: all of the policy's do while the value function warms up.
        options: dict[str, Any] = {"find_unused_parameters": True, "init_sync": False}
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Renamed in 2.13.
            self._wrapper = DistributedDataParallel(
                _CallWrapper(objective), broadcast_buffers=False, **options
            )

    def backward(self, loss: Callable[[], Tensor], *, last: bool) -> None:
        with nullcontext() if last else self._wrapper.no_sync():
            (self._wrapper(loss) * self.size).backward()  # DDP takes a mean.


class FSDPStrategy(_Distributed):
    """FSDP2: each learner holds a share of the trainable weights, gradients and optimiser state.

    What is frozen stays whole. So `Policy.encode` needs no other learner, and one that has cached
    fewer features than the rest cannot leave them waiting. Gradients are summed whole over a
    step's micro-batches, and then reduced once, in float32.
    """

    def __init__(self, device: torch.device, unit: int = UNIT) -> None:
        super().__init__(device)
        self._mesh, self._unit = init_device_mesh(device.type, (self.size,)), unit

    def shard(self, tensor: Tensor) -> Tensor:
        return distribute_tensor(tensor, self._mesh, [Shard(0)], src_data_rank=None).clone()

    def adopt(self, objective: nn.Module) -> None:
        self._wrapper = _CallWrapper(objective)
        uses = Counter[Tensor](p for _, p in objective.named_parameters(remove_duplicate=False))
        whole = {p for p in uses if not p.requires_grad}
        shard = partial(fully_shard, mesh=self._mesh, reshard_after_forward=True)
        for unit in dict.fromkeys(_units(objective)):
            own = [p for p in unit.parameters() if p.requires_grad]
            if sum(p.numel() for p in own) < self._unit or any(uses[p] > 1 for p in own):
                continue
            if isinstance(unit, nn.Linear):
                # Its output is a view, and an in-place step on that would drop FSDP's hook.
                unit.register_forward_hook(lambda _layer, _inputs, output: output.clone())
            # Autocast would round the matrices anyway. It leaves norms in float32, so those are
            # handed to the outermost unit, and the result is that of a single learner.
            dtype = vars(unit)[BLOCK].precision if BLOCK in vars(unit) else torch.float32
            norms = [] if dtype == torch.float32 else list(filter(_is_norm, unit.modules()))
            self._wrapper.norms.extend(norms)
            shard(
                unit,
                mp_policy=MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False),
                ignored_params=whole | {p for norm in norms for p in norm.parameters()},
            )
        self._root: FSDPModule = shard(self._wrapper, ignored_params=whole)

    def run(self, work: Callable[[], T]) -> T:
        with torch.no_grad():
            return self._wrapper(work)

    def backward(self, loss: Callable[[], Tensor], *, last: bool) -> None:
        self._root.set_requires_gradient_sync(last)
        (self._wrapper(loss) * self.size).backward()  # FSDP takes a mean.


def _units(module: nn.Module) -> Iterator[nn.Module]:
    """Its blocks, and the linear layers outside them: SmolVLA, for one, calls those directly."""
    if BLOCK in vars(module) or isinstance(module, nn.Linear):
        yield module
        return
    for child in module.children():
        yield from _units(child)


def _is_norm(module: nn.Module) -> bool:
    """Or any other layer that has only vectors."""
    return not any(True for _ in module.children()) and {p.ndim for p in module.parameters()} == {1}
