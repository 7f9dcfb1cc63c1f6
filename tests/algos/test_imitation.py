from dataclasses import replace

import pytest
import torch

from algos.evaluation import evaluate
from algos.optim import unfrozen
from algos.supervised import demonstrations
from algos.supervised.behaviour_cloning import BehaviourCloning
from algos.supervised.grounding import GroundingObjective, render_scenes
from algos.supervised.recoveries import recoveries
from algos.supervised.trainer import FitConfig, SupervisedLearner, fit
from tests.toys import SPEC, PointConfig, point_policy
from vla.data.store import EpisodeStore
from vla.errors import HoneError
from vla.modular import ModularConfig


def test_cloning_the_expert_solves_the_task():
    env, policy = PointConfig().build(), point_policy()
    cloning = BehaviourCloning(policy, demonstrations.from_expert(env, 40, 0))
    logs = dict(fit(SupervisedLearner(cloning, FitConfig(330, lr=0.01), 0)))
    assert list(logs) == [50, 100, 150, 200, 250, 300, 330]
    assert evaluate(env, policy, 100)["success"] > 0.95


def test_a_chunk_that_runs_past_the_end_is_masked_there():
    episode = demonstrations.from_expert(PointConfig(radius=0.01).build(), 1, 0)[0]
    cloning = BehaviourCloning(point_policy(chunk=3), [episode])
    encoded, labels = cloning.draw(64)
    loss = cloning((encoded, labels))["loss"].mean
    assert not labels["valid"].all()
    labels["actions"][~labels["valid"]] = 100
    assert cloning((encoded, labels))["loss"].mean == loss


def test_an_expert_that_cannot_succeed_is_reported():
    with pytest.raises(HoneError, match="expert of homing succeeded 0 times"):
        demonstrations.from_expert(PointConfig(radius=0).build(), 1, 0)


def test_stored_failures_are_not_imitated(tmp_path):
    episode = demonstrations.from_expert(PointConfig().build(), 1, 0)[0]
    store = EpisodeStore.create(tmp_path, SPEC)
    store.append(replace(episode, success=False))
    with pytest.raises(HoneError, match="None of the 1 episodes"):
        demonstrations.from_store(str(tmp_path), SPEC)
    for verdict in (True, None):
        store.append(replace(episode, success=verdict))
    assert [e.success for e in demonstrations.from_store(str(tmp_path), SPEC)] == [True, None]


def test_grounding_trains_the_vision_alone_and_leaves_it_frozen(env):
    policy = ModularConfig().build(env.spec).eval()
    grounder, before = policy.grounder(), {k: v.clone() for k, v in policy.named_parameters()}
    with unfrozen(grounder):
        objective = GroundingObjective(grounder, render_scenes(env, 30, 0), env.tasks, 6)
        first, last = (log for _, log in fit(SupervisedLearner(objective, FitConfig(100, 8), 0)))
    assert last["error_mm"] < first["error_mm"]
    changed = {k for k, v in policy.named_parameters() if not torch.equal(v, before[k])}
    assert changed
    assert all(name.startswith("backbone.locator.") for name in changed)
    assert all(name.startswith("head.") for name in policy.trainable())


def test_recoveries_are_the_experts_own_actions_from_states_that_it_never_visits(env):
    found = recoveries(env, 4, seed=0)
    assert 2 * len(env.tasks) < len(found) <= 4 * len(env.tasks)
    assert max(map(len, found)) == 8
    some = found[: env.num_envs]
    env.reset([own.start for own in some], torch.arange(env.num_envs) < len(some))
    first = env.step(env.expert()[:, None]).executed[: len(some), 0]
    assert torch.allclose(first, torch.tensor([own.actions[0].tolist() for own in some]), atol=1e-4)
    # Fingers that have closed on nothing: a cube is 4 cm wide.
    assert min(own.states[0, -1] for own in found) < 0.02
    assert min(own.states[:, -1].min() for own in demonstrations.from_expert(env, 1, 0)) > 0.03


def test_recoveries_need_snapshots():
    with pytest.raises(HoneError, match=r"imitation\.recoveries=0"):
        recoveries(PointConfig().build(1), 1, seed=0)
