import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algos.cluster.config import RayConfig, divided, plan, shortfall
from sims.mujoco.env import MujocoConfig
from sims.warp.env import WarpConfig
from vla.errors import HoneError

LAPTOP, BOX, SERVER = {"CPU": 2}, {"CPU": 16, "GPU": 1}, {"CPU": 192, "GPU": 8}
PLACEMENTS = ("collocated", "disaggregated", "hybrid")


def seats(nodes, **settings):
    result = plan(RayConfig(**settings), nodes)
    return result.simulators, result.inference, result.learners


def test_the_three_placements_on_eight_gpus():
    everyone = list(range(8))
    assert seats([SERVER]) == (everyone, [], everyone)
    assert seats([SERVER], placement="disaggregated") == ([0, 1, 2], [3, 4, 5], [6, 7])
    assert seats([SERVER], placement="hybrid") == (
        [0, 1, 2, 3],
        [4, 5, 6, 7],
        [4, 5, 6, 7, 0, 1, 2, 3],
    )
    assert plan(RayConfig(), [{"CPU": 4}, SERVER]).slots == [{"CPU": 24, "GPU": 1}] * 8


def test_roles_move_in_together_where_slots_are_few():
    assert seats([LAPTOP]) == ([0, 1], [], [0])
    assert seats([LAPTOP], placement="disaggregated") == ([0], [1], [1])
    assert seats([BOX], placement="disaggregated") == ([0], [0], [0])
    assert plan(RayConfig(placement="hybrid"), [BOX]).takes_turns
    assert not plan(RayConfig(placement="disaggregated"), [SERVER]).takes_turns


def test_simulators_can_leave_the_gpus_to_the_model():
    config = RayConfig(placement="hybrid", simulator_gpus=False)
    result = plan(config, [SERVER])
    assert [result.slots[slot] for slot in result.simulators] == [{"CPU": 12}] * 8
    assert (len(result.inference), result.learners) == (8, result.inference)
    assert not shortfall(result.slots, [SERVER])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(PLACEMENTS),
    st.integers(1, 5),
    st.integers(2, 200),
    st.sampled_from([0, 1, 2, 3, 8]),
    st.booleans(),
)
def test_left_to_itself_a_plan_fits_and_uses_every_gpu(placement, count, cores, gpus, heavy):
    nodes = [{"CPU": max(cores, 2 * gpus), "GPU": gpus}] * count
    result = plan(RayConfig(placement=placement, simulator_gpus=heavy), nodes)
    assert not shortfall(result.slots, nodes)
    assert sum(slot.get("GPU", 0) for slot in result.slots) == gpus * count
    assert {*result.simulators, *result.inference, *result.learners} == {*range(len(result.slots))}
    assert len(set(result.learners)) == len(result.learners) > 0


@pytest.mark.parametrize(
    ("settings", "nodes", "words"),
    [
        ({"slots": 16}, [SERVER], "needs 384 cores and 16 GPUs, and finds 192 cores and 8 GPUs"),
        ({"device": "cuda"}, [LAPTOP], "needs 1 core and 1 GPU, and finds 2 cores on 1 node"),
        ({"threads": 3}, [LAPTOP] * 2, "no room for 1 of its 1 slot, of 3 cores each"),
        ({"placement": "hybrid", "learners": 3}, [LAPTOP], "needs 3 cores"),
    ],
)
def test_what_is_missing_is_named(settings, nodes, words):
    assert words in shortfall(plan(RayConfig(**settings), nodes).slots, nodes)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"groups": 2}, "use cluster=hybrid"),
        ({"device": "cuda:1"}, "Ray picks"),
        ({"offload": True, "staleness": 1}, "do not take turns"),
        ({"address": "ray://head:10001"}, "ray job submit"),
        ({"slots": 2, "learners": 4}, "need 4 slots, and cluster.slots is 2"),
    ],
)
def test_settings_at_odds_are_refused(settings, words):
    with pytest.raises(HoneError, match=words):
        plan(RayConfig(**settings), [SERVER])


def test_envs_are_shared_out_evenly():
    assert [sim.num_envs for sim in divided(MujocoConfig(num_envs=10), 4)] == [3, 3, 2, 2]
    assert divided(WarpConfig(), 2) == [WarpConfig()] * 2
    with pytest.raises(HoneError, match="3 over the whole cluster, which has 4 batches"):
        divided(MujocoConfig(num_envs=3), 4)
