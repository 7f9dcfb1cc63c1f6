"""Weights over a real gloo group, whose members are threads."""

from concurrent.futures import ThreadPoolExecutor

import ray
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos.cluster import broadcast
from algos.cluster.broadcast import Broadcast, Member, routes


@given(
    st.lists(st.integers(0, 7), min_size=1, unique=True), st.lists(st.integers(0, 7), unique=True)
)
def test_every_receiver_has_one_sender_and_no_group_has_a_gpu_twice(senders, receivers):
    groups = routes(senders, receivers)
    assert (groups is None) == (len(senders) == 1 and senders[0] in receivers)
    if groups is not None:
        assert sorted(n for group in groups for n in group) == list(range(len(receivers)))
        for own, group in zip(senders, groups, strict=True):
            assert len({own, *(receivers[number] for number in group)}) == 1 + len(group)


def weights():
    return {
        "matrix": torch.randn(7, 5),
        "strided": torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last).requires_grad_(),
        "half": torch.randn(3).bfloat16(),
        "scalar": torch.randn(()),
    }


def test_weights_arrive_exactly_until_a_member_is_gone(monkeypatch):
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "127.0.0.1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(broadcast, "BUCKET_BYTES", 100)
    sender, *others = (Broadcast(torch.device("cpu")) for _ in range(3))
    first, *members = (
        Member(address, rank, 3) for address in [sender.host(3)] for rank in range(3)
    )
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            sent, held = weights(), [weights(), dict(reversed(weights().items()))]
            received = pool.map(Broadcast.receive, others, held, members)
            assert sender.send(sent, first)
            assert all(received)
            torch.testing.assert_close(held, [sent, sent], atol=0, rtol=0)
    del sender
    assert not others[0].receive(weights(), members[0])
