import pytest
import torch
from torch.testing import assert_close

from algos.cluster import wire
from algos.cluster.offload import Offload

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
GRID = torch.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "tensor",
    [
        GRID.T,
        GRID[:, 1],
        GRID[:1, 1],
        GRID[1, 1],
        GRID[:0],
        GRID > 3,
        GRID.bfloat16(),
        GRID[0, :1].expand(5),
    ],
)
def test_a_tensor_of_any_layout_arrives_whole_on_the_host(tensor, device):
    packed = wire._pack(tensor.to(device))
    assert packed[0].size == tensor.nbytes
    assert_close(wire._unpack(packed), tensor)


@pytest.mark.parametrize("device", DEVICES)
def test_offloading_frees_the_memory_and_an_optimiser_carries_on(device):
    ours, theirs = (GRID.to(device, copy=True).requires_grad_() for _ in range(2))
    optimizers, offload = [torch.optim.Adam([p]) for p in (ours, theirs)], Offload()
    for _ in range(3):
        for weight, optimizer in zip((ours, theirs), optimizers, strict=True):
            weight.square().sum().backward()
            optimizer.step()
        held = [ours, ours[1:], *optimizers[0].state[ours].values()]
        offload.leave(held)
        assert sum(tensor.untyped_storage().nbytes() for tensor in held) == 0
        offload.restore()
    assert_close(ours, theirs, rtol=0, atol=0)
