"""Lending a device to another role."""

from collections.abc import Iterable

import torch
from torch import Tensor, UntypedStorage

from algos.strategy import local_tensor

_MARGIN = 0.1
"""Of a GPU's memory: for fragmentation, and for a peak that is yet to come."""


class Offload:
    """It empties storages and fills them again. So whatever points at the tensors still does.

    `Module.to` would make new ones, which DDP, FSDP and the optimiser would not know.
    """

    def __init__(self) -> None:
        self._away: list[tuple[UntypedStorage, Tensor]] = []

    @property
    def is_away(self) -> bool:
        return bool(self._away)

    def leave(self, tensors: Iterable[Tensor]) -> None:
        """Nothing may touch `tensors` until `restore`."""
        for tensor in map(local_tensor, tensors):
            storage = tensor.untyped_storage()
            if storage.nbytes() and storage.resizable():
                self._away.append((storage, _bytes(storage).to("cpu", copy=True)))
                storage.resize_(0)
        release_cache()

    def restore(self) -> None:
        while self._away:
            storage, kept = self._away.pop()
            storage.resize_(len(kept))
            _bytes(storage).copy_(kept)


def release_cache() -> None:
    """Hand back to the GPU what torch keeps for later."""
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def peak_fits(device: torch.device) -> bool:
    """Whether this process could reach its peak so far again, beside what others hold now."""
    free, total = torch.cuda.mem_get_info(device)
    more = torch.cuda.max_memory_allocated(device) - torch.cuda.memory_reserved(device)
    return more + _MARGIN * total <= free


def _bytes(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
