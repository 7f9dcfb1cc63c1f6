import copy
from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from algos.on_policy.config import OnPolicyConfig, ValueFunctionConfig
from algos.on_policy.loop import _successes, collect_iteration, train_on_policy
from algos.rollout.collector import LocalCollector
from algos.rollout.starts import Purpose, RoundRobin
from sims.tasks.pick_place import suite
from tests.toys import FlatReward, PointConfig, Rig, point_policy
from vla.critics.reward import EnvReward
from vla.data.start import Start
from vla.errors import HoneError

GROUPS = OnPolicyConfig("group", iterations=2, episodes=64, group_size=4, filter_groups=True)


def gathered(rig, iteration=0):
    return collect_iteration(rig.collector, rig.picker, rig.config, iteration)


def test_a_group_shares_its_layout_and_not_its_noise():
    rollout, _ = gathered(Rig(replace(GROUPS, filter_groups=False)))
    first_states = rollout.outcome["states"][:, 0].reshape(16, 4, 2)
    assert (first_states == first_states[:, :1]).all()
    assert len(first_states[:, 0].unique(dim=0)) == 16
    assert len(rollout.outcome["states"][:, 1].unique(dim=0)) == 64


def test_each_task_has_its_own_success():
    starts = [Start("a", 0), Start("b", 1), Start("a", 2), Start("b", 3, snapshot=(0.0,))]
    outcome = {"success": torch.tensor([1, 0, 0, 1]).bool(), "fault": torch.zeros(4).bool()}
    rates = {"success": 1 / 3, "success/a": 0.5, "success/b": 0, "success_part_way": 1}
    assert _successes(None, starts, outcome) == rates


def test_only_groups_with_mixed_outcomes_are_kept_and_refills_replace_the_others():
    few, _ = gathered(Rig(GROUPS))
    many, log = gathered(Rig(replace(GROUPS, max_refills=40)))
    assert 0 < len(few) < len(many) == log["used"] == 64 < log["episodes"]
    assert 0 < log["refills"] < 40
    assert set(Counter(start.seed for start in many.starts).values()) == {4}
    wins = many.outcome["success"].reshape(16, 4).sum(1)
    assert ((wins > 0) & (wins < 4)).all()
    assert many.decisions.episode.unique().tolist() == list(range(64))


def test_refills_stop_at_their_cap_and_an_empty_batch_changes_nothing():
    rig = Rig(replace(GROUPS, max_refills=2), PointConfig(radius=0))
    before, logs = rig.weights(), rig.train()
    assert [(log["refills"], log["episodes"], log["used"]) for log in logs] == [(2, 192, 0)] * 2
    assert_close(rig.weights(), before, rtol=0, atol=0)


def test_no_start_comes_twice_whatever_the_refills():
    rig = Rig(replace(GROUPS, iterations=4, max_refills=3))
    starts = [start for iteration in range(4) for start in gathered(rig, iteration)[0].starts]
    assert len(set(starts)) == len(starts) > 64


def test_the_reward_model_decides_filtering_but_never_success():
    _, own = gathered(rig := Rig(GROUPS))
    _, judged = gathered(Rig(GROUPS, policy=rig.policy, reward=FlatReward(0.0)))
    assert own["used"] > judged["used"] == 0
    assert own["success"] == judged["success"] > 0


@pytest.mark.parametrize("config", [OnPolicyConfig(iterations=5, episodes=64), GROUPS])
def test_episodes_that_broke_down_are_counted_and_not_learned_from(config):
    rig = Rig(config, PointConfig(fault_every=4))
    assert all(start.seed % 4 for start in gathered(rig)[0].starts)
    for log in rig.train():
        assert (log["faults"], log["skipped"]) == (16, 0)
    assert all(weight.isfinite().all() for weight in rig.weights().values())


def test_a_simulator_that_always_breaks_down_stops_the_run():
    with pytest.raises(HoneError, match="unstable simulation"):
        Rig(GROUPS, PointConfig(fault_every=1)).train()


def test_a_reward_model_that_miscounts_is_named():
    class Short(FlatReward):
        def __call__(self, episodes):
            return super().__call__(episodes[1:])

    with pytest.raises(HoneError, match="Short must return a Judgement for each episode"):
        Rig(GROUPS, reward=Short()).train()


def test_a_reward_that_is_not_finite_counts_as_a_fault():
    class Holed(FlatReward):
        def __call__(self, episodes):
            judgements = super().__call__(episodes)
            judgements[0].rewards[0] = float("nan")
            return judgements

    _, log = gathered(Rig(OnPolicyConfig(episodes=16), reward=Holed()))
    assert (log["faults"], log["used"]) == (1, 15)


def test_room_for_refills_starves_no_task():
    rig = Rig(replace(GROUPS, iterations=4, episodes=12, filter_groups=False, max_refills=1))
    rig.env.tasks = suite()
    rig.picker = RoundRobin(rig.env.tasks, Purpose.TRAINING, 0)
    tasks = Counter(start.task for i in range(4) for start in gathered(rig, i)[0].starts)
    assert list(tasks.values()) == [8] * 6


def test_with_staleness_the_weights_that_play_lag_by_just_that_much():
    rig = Rig(OnPolicyConfig(iterations=6, episodes=16, critic=ValueFunctionConfig(warmup=0)))
    player = copy.deepcopy(rig.policy)
    collector = LocalCollector(rig.env, player, EnvReward(), "timeout")
    rig.learner.weights = rig.weights  # A copy.
    logs = [
        log
        for _, log in train_on_policy(collector, rig.learner, rig.picker, rig.config, 1, None, 2)
    ]
    assert [log["staleness"] for log in logs] == [0, 1, 2, 2, 2]
    assert [log["log_prob_gap"] > 1e-4 for log in logs] == [False, True, True, True, True]
    assert ["effective_share" in log for log in logs] == [False, True, True, True, True]


def test_importance_weights_give_the_present_policys_gradient_from_an_older_ones_draws():
    """One action a ~ N(m, s^2), whose advantage is a^2. The gradient of its mean by m is 2 m."""
    config = OnPolicyConfig("group", episodes=20000, group_size=2, dual_clip=None)
    policy = point_policy(chunk=1, std=0.5)
    rig = Rig(replace(config, max_importance=1e3), PointConfig(20000, 1), policy)
    last = policy.head.mean[-1]
    last.weight.data.zero_(), last.bias.data.zero_()
    rollout = rig.rollout()
    last.bias.data[0] = 0.3

    def slope(stale):
        batch = rig.learner.prepare(rollout, stale=stale)[0]
        batch.fixed["advantages"] = batch.trace["draw"][:, 0, 0].square()
        loss = rig.learner.objective(batch)["policy_loss"].mean
        return -torch.autograd.grad(loss, last.bias)[0][0].item()

    assert slope(True) == pytest.approx(0.6, abs=0.08)
    assert slope(False) == pytest.approx(-0.3, abs=0.08)  # Uncorrected, it has the wrong sign.
