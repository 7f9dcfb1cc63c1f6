"""The feature cache and micro-batches change what a run costs, and not what it learns."""

import copy
import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from torch.testing import assert_close

from algos.feature_cache import DatasetCache, FeatureCache, Features
from algos.on_policy.config import KLConfig, OnPolicyConfig, ValueFunctionConfig
from algos.supervised import behaviour_cloning, demonstrations
from algos.supervised.behaviour_cloning import BehaviourCloning, Examples
from algos.supervised.dataset_split import DatasetSplit
from algos.supervised.trainer import FitConfig, SupervisedLearner, fit
from tests.episodes import SPEC, made_up
from tests.toys import PointConfig, Rig, point_policy
from vla.backbones.plain import PlainConfig
from vla.data.formats.opening import open_dataset
from vla.data.store import EpisodeStore
from vla.modular import ModularConfig
from vla.observation import Observation

ROW_BYTES = 8
"""The toy's encoding is its state: two float32 numbers."""
PPO = OnPolicyConfig(
    iterations=2,
    episodes=16,
    epochs=3,
    entropy=0.01,
    critic=ValueFunctionConfig(hidden=(8,), warmup=0),
)
GRPO = replace(PPO, advantage="group", group_size=4, filter_groups=True, max_refills=1)


def counted(policy):
    """The sizes of the batches that `policy` encodes from now on."""
    sizes, encode = [], policy.encode
    policy.encode = lambda seen: sizes.append(len(seen)) or encode(seen)
    return sizes


@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.integers(0, 200), st.randoms())
def test_any_rows_read_back_as_encoded_and_the_budget_holds(sizes, budget, random):
    policy, cache = point_policy(), FeatureCache(budget)
    policy.fit_statistics(torch.tensor([[0.0, 1], [4, 2]]), None)
    batches = [Observation({}, torch.randn(size, 2), ["go"] * size) for size in sizes]
    features = Features.join([cache.add(seen, policy) for seen in batches])
    rows = torch.tensor(random.choices(range(sum(sizes)), k=7))
    assert_close(features[rows].read(policy), policy.encode(Observation.join(batches)[rows]))
    held = round(features.cached * sum(sizes)) * ROW_BYTES
    assert min(budget - 5 * ROW_BYTES, sum(sizes) * ROW_BYTES) <= held <= budget


@pytest.mark.parametrize("config", [PPO, GRPO], ids=["ppo", "grpo"])
def test_a_small_budget_costs_encodings_and_changes_no_loss(config):
    start, runs = point_policy(), {}
    for budget in (math.inf, 50 * ROW_BYTES, 0):
        rig = Rig(config, policy=copy.deepcopy(start), cache=budget)
        sizes = counted(rig.policy)
        runs[budget] = rig.train(), sizes
    (whole, once), (some, more), (none, always) = runs.values()
    assert sum(once) < sum(more) < sum(always)
    for logs in zip(whole, some, none, strict=True):
        shares = [log.pop("cached") for log in logs]
        assert shares[0] == 1 > shares[1] >= shares[2] == 0
        assert logs[0] == logs[1] == logs[2]


def test_with_room_no_epoch_encodes_anything():
    rig = Rig(PPO)
    rollout, sizes = rig.rollout(), counted(rig.policy)
    assert rig.learner.update(rollout, 0)["policy_steps"] == 12
    assert sizes == []


@pytest.mark.parametrize("config", [PPO, replace(GRPO, length_norm=True)], ids=["ppo", "grpo"])
def test_micro_batches_take_the_steps_of_the_whole_batch(config):
    config, start = replace(config, kl=KLConfig(penalty=0.1)), point_policy(chunk=3)
    whole, split = (
        Rig(config, policy=copy.deepcopy(start), reference=start, micro_batch=size)
        for size in (None, 3)
    )
    sizes, score = [], split.policy.score
    split.policy.score = lambda e, trace: sizes.append(len(e["state"])) or score(e, trace)
    assert split.train()[-1] == approx(whole.train()[-1], abs=1e-4)
    assert_close(split.weights(), whole.weights(), atol=1e-5, rtol=0)
    assert max(sizes) == 3


@pytest.mark.parametrize("ratio", ["token", "action", "chunk"])
def test_the_counts_known_beforehand_are_those_of_the_loss(ratio):
    config, policy = replace(PPO, ratio=ratio, kl=KLConfig(penalty=0.1)), point_policy(chunk=3)
    rig = Rig(config, policy=policy, reference=policy)
    batch, objective = rig.learner.prepare(rig.rollout())[0], rig.learner.objective
    weighted = {name: term.count for name, term in objective(batch).items() if term.weight}
    assert_close(objective.counts(batch), weighted)


def test_imitation_learns_the_same_in_micro_batches_and_with_no_cache():
    start, episodes = point_policy(chunk=3), demonstrations.from_expert(PointConfig().build(), 8, 0)
    policies = [copy.deepcopy(start) for _ in range(2)]
    sizes = counted(policies[1])
    for policy, limits in zip(policies, [(), (FeatureCache(0), 5)], strict=True):
        cloning = BehaviourCloning(policy, Examples.of(policy, episodes, *limits))
        list(fit(SupervisedLearner(cloning, FitConfig(10, 16), 0)))
    assert_close(*(policy.state_dict() for policy in policies))
    assert max(sizes) == 5


def test_many_small_parts_become_one_with_the_same_rows():
    rows = torch.arange(120.0).split([1, 2, 3] * 20)
    seen = [Observation({}, part[:, None], [""] * len(part)) for part in rows]
    parts = [FeatureCache().keep(one, {"x": one.state}) for one in seen]
    whole = Features.join([part[torch.arange(len(part)).flip(0)] for part in parts])
    assert len(whole.parts) == 1
    assert torch.equal(whole.read(None)["x"][:, 0], torch.cat([part.flip(0) for part in rows]))


def test_only_the_rows_in_use_are_moved():
    parts = tuple({"x": torch.arange(first, first + 4.0)} for first in (0, 10, 20))
    some = Features(parts, torch.tensor([[2, 3], [0, 1], [2, 0], [2, 3]])).to(torch.device("cpu"))
    assert some.read(None)["x"].tolist() == [23, 1, 20, 23]
    assert [len(part["x"]) for part in some.parts] == [1, 2]


@pytest.mark.parametrize("budget", [math.inf, 0])
def test_a_dataset_on_disk_teaches_the_same_and_holds_no_memory(tmp_path, monkeypatch, budget):
    """With no budget, encodings that are larger than their observations are not kept."""
    policy, episodes = point_policy(), demonstrations.from_expert(PointConfig().build(), 8, 0)
    encode = policy.encode
    extra = lambda seen: {"flag": seen.state[:, 0] > 0, "half": seen.state.bfloat16()[:, None]}  # noqa: E731
    monkeypatch.setattr(policy, "encode", lambda seen: encode(seen) | extra(seen))
    whole = Examples.of(policy, episodes).features
    spilled = Examples.of(policy, episodes, cache=DatasetCache(budget, 0, tmp_path)).features
    rows = torch.randint(len(whole), (50,))
    sizes = counted(policy)
    assert_close(spilled[rows].read(policy), whole[rows].read(policy), rtol=0, atol=0)
    assert sum(sizes) == (0 if budget else 50)
    assert not any(isinstance(part, dict | Observation) for part in spilled.parts)
    assert not list(tmp_path.iterdir())


def test_a_large_dataset_is_read_as_it_is_drawn_from_and_only_once(tmp_path, monkeypatch):
    store, policy = EpisodeStore.create(tmp_path, SPEC), ModularConfig(PlainConfig()).build(SPEC)
    for number, steps in enumerate([5, 3, 6, 4]):
        store.append(made_up(number, steps))
    corpus = DatasetSplit(((open_dataset(tmp_path), range(4)),), SPEC)
    whole, sizes = Examples.of(policy, corpus).features, counted(policy)
    monkeypatch.setattr(behaviour_cloning, "READ_AT_ONCE", 10)
    late = Examples.of(policy, corpus, DatasetCache(math.inf, 2e5, tmp_path)).features
    assert sizes == []
    for rows, read in (([13, 8], [6]), ([9, 7], [6, 3]), ([17, 0, 5, 14, 4], [6, 3, 5, 4])):
        rows = torch.tensor(rows)
        assert_close(late[rows].read(policy), whole[rows].read(policy), rtol=0, atol=0)
        assert sizes == read


def test_a_chunk_holds_its_own_episodes_last_action():
    policy, episodes = ModularConfig(PlainConfig()).build(SPEC), [made_up(0), made_up(1)]
    both = Examples.of(policy, episodes[:1]) + Examples.of(policy, episodes[1:])
    _, labels = both[torch.tensor([3, 5])]
    expected = [episodes[0].actions[[3, 4, 4, 4]].tolist(), episodes[1].actions[:4].tolist()]
    assert labels["actions"].tolist() == expected
    assert labels["valid"].sum(1).tolist() == [2, 4]


def test_labels_count_in_a_datasets_memory(tmp_path):
    policy, episodes = point_policy(), demonstrations.from_expert(PointConfig().build(), 8, 0)
    room = 2 * ROW_BYTES * len(Examples.of(policy, episodes))
    examples = Examples.of(policy, episodes, DatasetCache(math.inf, room, tmp_path))
    assert examples.features.cached < 0.5
