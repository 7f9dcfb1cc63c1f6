"""Data parallelism behind one interface, so a learner's code is the same alone, in DDP and FSDP."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")
LARGE_BACKUP = 2**28
"""Bytes, beyond which a `backup_copy` is worth the transfer to the host."""


class Strategy:
    """A single learner, for one objective. `algos.cluster.distributed` has DDP and FSDP.

    Every rank must call the same methods in the same order.
    """

    rank, size = 0, 1

    def adopt(self, objective: nn.Module) -> None:
        """Call this before the parameters go to an optimiser: it may put shards in their place."""

    def run(self, work: Callable[[], T]) -> T:
        """Do `work`, which reads the objective's parameters and needs no gradients."""
        return work()

    def backward(self, loss: Callable[[], Tensor], *, last: bool) -> None:
        """Add the gradient of `loss`. After the `last`, each holds the sum over all ranks."""
        loss().backward()

    def shard(self, tensor: Tensor) -> Tensor:
        """What this rank keeps of a tensor that goes with a parameter. All must have the same."""
        return tensor

    def gather(self, values: Tensor) -> Tensor:
        """[size, ...]: each rank's `values`."""
        return values[None]

    def sum(self, values: Tensor) -> Tensor:
        return self.gather(values).sum(0)

    def sizes(self, count: int) -> list[int]:
        return list(self.gather(torch.tensor(count)).tolist())

    def join(self, rows: Tensor) -> Tensor:
        """Every rank's `rows`, end to end. They may differ in number."""
        if self.size == 1:
            return rows
        sizes = self.sizes(len(rows))
        padded = torch.cat([rows, rows.new_zeros(max(sizes) - len(rows), *rows.shape[1:])])
        return torch.cat([own[:n] for own, n in zip(self.gather(padded), sizes, strict=True)])

    def own(self, rows: Tensor, sizes: list[int], limit: int | None) -> list[Tensor]:
        """Of `rows`, which count through all ranks' `sizes`, this rank's, counted from 0.

        They come in pieces of at most `limit`. Every rank gets as many, so some may be empty.
        """
        edges = [0, *itertools.accumulate(sizes)]
        each = [rows[(a <= rows) & (rows < b)] - a for a, b in itertools.pairwise(edges)]
        most = max(map(len, each))
        pieces = list(each[self.rank].split(limit or most))
        return pieces + [rows[:0]] * (math.ceil(most / (limit or most)) - len(pieces))


def is_sharded(tensor: Tensor) -> bool:
    """Whether it is a DTensor. By an attribute, since that class takes a second to import."""
    return hasattr(tensor, "device_mesh")


def local_tensor(tensor: Tensor) -> Tensor:
    """What this process holds of it, sharing its memory."""
    tensor = tensor.detach()
    return tensor.to_local() if is_sharded(tensor) else tensor  # type: ignore[attr-defined]


def full_tensor(tensor: Tensor) -> Tensor:
    """All of it. For a sharded one, every rank must ask."""
    tensor = tensor.detach()
    return tensor.full_tensor() if is_sharded(tensor) else tensor  # type: ignore[attr-defined]


def sharded_like(model: Tensor, value: Tensor) -> Tensor:
    """A copy of `value` that is sharded if `model` is. Every rank must have the same `value`."""
    if not is_sharded(model) or is_sharded(value):
        return value.detach().to(model.device, copy=True)
    from torch.distributed.tensor import DTensor, distribute_tensor

    assert isinstance(model, DTensor)
    mesh, layout = model.device_mesh, model.placements
    return distribute_tensor(value.detach(), mesh, layout, src_data_rank=None).clone()


def backup_copy(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies to `assign` from. If they are large, all but shards go to the host's memory."""
    is_large = sum(tensor.nbytes for tensor in tensors.values()) > LARGE_BACKUP
    return {
        name: t.detach().to("cpu" if is_large and not is_sharded(t) else t.device, copy=True)
        for name, t in tensors.items()
    }


@torch.no_grad()
def assign(targets: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    """Copy into each of `targets` the value of its name."""
    for name, target in targets.items():
        target.copy_(sharded_like(target, values[name]) if is_sharded(target) else values[name])
