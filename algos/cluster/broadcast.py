"""Weights from a learner's device straight to other workers': NCCL on GPUs, and gloo on CPUs.

Each sender has a process group of its own, so a worker that is lost breaks no learner's.
"""

import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from algos.strategy import full_tensor

Address = tuple[str, int]
BUCKET_BYTES = 2**28
_TIMEOUT = timedelta(seconds=120)
"""Of one bucket, and of connecting. Every member has just shown that it is ready."""


@dataclass(frozen=True)
class Member:
    """A process's place in a group. Rank 0 sends."""

    address: Address
    rank: int
    size: int


class Broadcast:
    """One process's end. It stays connected for as long as it is given the same `Member`."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._member: Member | None = None
        self._group: Any = None

    def host(self, size: int) -> Address:
        self._store, address = rendezvous(size)
        return address

    def send(self, weights: Mapping[str, Tensor], member: Member | None) -> bool:
        """Whether all were sent. Every learner calls this, since shards must be gathered."""
        sent = member is not None
        for bucket in _buckets(weights):
            whole = [full_tensor(tensor).reshape(-1) for tensor in bucket]
            if member and sent:
                sent = self._share(torch.cat([own.to(self._device) for own in whole]), member)
        return sent

    @torch.no_grad()
    def receive(self, weights: Mapping[str, Tensor], member: Member) -> bool:
        """Whether all were overwritten. If not, some may have been."""
        for bucket in _buckets(weights):
            sizes = [tensor.numel() for tensor in bucket]
            flat = torch.empty(sum(sizes), dtype=bucket[0].dtype, device=self._device)
            if not self._share(flat, member):
                return False
            for tensor, values in zip(bucket, flat.split(sizes), strict=True):
                tensor.copy_(values.view(tensor.shape))
        return True

    def _share(self, flat: Tensor, member: Member) -> bool:
        try:
            if member != self._member:
                self._group = None
                self._group, self._member = self._connect(member), member
            self._group.broadcast([flat.view(torch.uint8)]).wait(_TIMEOUT)
        except RuntimeError:  # All that gloo raises when a peer has gone.
            self._group = self._member = None
            return False
        return True

    def _connect(self, member: Member) -> Any:
        use_cluster_interface()
        store = TCPStore(*member.address, timeout=_TIMEOUT) if member.rank else self._store
        backend = "ProcessGroupNCCL" if self._device.type == "cuda" else "ProcessGroupGloo"
        return getattr(dist, backend)(store, member.rank, member.size, _TIMEOUT)


def routes(senders: Sequence[int], receivers: Sequence[int]) -> list[list[int]] | None:
    """For each sender, the receivers that it serves, given the slots of all.

    NCCL refuses two ranks of a group on one GPU. None if that leaves a receiver out.
    """
    left, groups = dict(enumerate(receivers)), []
    for own in senders:
        group = {slot: number for number, slot in left.items() if slot != own}
        groups.append(sorted(group.values()))
        left = {number: slot for number, slot in left.items() if number not in groups[-1]}
    return None if left else groups


def rendezvous(size: int) -> tuple[TCPStore, Address]:
    """Open a store for `size` processes, on this node's address in the cluster alone."""
    address = ray.util.get_node_ip_address()
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, 0), family=family)
    port = listener.getsockname()[1]
    store = TCPStore(
        address, port, size, True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    return store, (address, port)


def use_cluster_interface() -> None:
    """Or gloo would guess one from the host's name."""
    import psutil  # Ray brings it.

    own = ray.util.get_node_ip_address()
    for name, addresses in psutil.net_if_addrs().items():
        if any(one.address == own for one in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


def _buckets(weights: Mapping[str, Tensor]) -> Iterator[list[Tensor]]:
    """Tensors of one dtype, about `BUCKET_BYTES` at a time, in an order that all agree on."""
    bucket: list[Tensor] = []
    size = 0
    for name in sorted(weights, key=lambda name: (str(weights[name].dtype), name)):
        tensor = weights[name]
        if bucket and (size >= BUCKET_BYTES or tensor.dtype != bucket[0].dtype):
            yield bucket
            bucket, size = [], 0
        bucket.append(tensor)
        size += tensor.numel() * tensor.element_size()
    if bucket:
        yield bucket
