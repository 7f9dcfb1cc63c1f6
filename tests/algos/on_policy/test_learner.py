import copy
from dataclasses import replace
from statistics import fmean

import pytest
import torch
from pytest import approx  # noqa: PT013
from torch.testing import assert_close

from algos.evaluation import evaluate
from algos.on_policy.config import KLConfig, OnPolicyConfig, ValueFunctionConfig
from tests.toys import PointConfig, Rig, point_policy

QUICK = OnPolicyConfig(
    iterations=1, episodes=64, lr=5e-3, critic=ValueFunctionConfig(hidden=(32,), lr=5e-3, warmup=0)
)
FREE = KLConfig(target=None, undo=None)


@pytest.mark.parametrize(
    ("chunk", "bootstrap", "terminate", "worth"),
    [
        pytest.param(1, "timeout", False, 50.0, id="time-outs"),
        pytest.param(3, "timeout", False, 50.0, id="time-outs inside a chunk"),
        pytest.param(8, "always", True, 50.0, id="true ends, bootstrapped"),
        pytest.param(8, "timeout", True, 7.4618, id="true ends"),
        pytest.param(8, "never", False, 7.4618, id="time-outs, not bootstrapped"),
    ],
)
def test_the_learned_value_is_the_one_known_on_paper(chunk, bootstrap, terminate, worth):
    """1 a step at a discount of 0.98 is worth 50 for ever, and (1 - 0.98^8) / 0.02 for 8 steps."""
    config = replace(
        QUICK,
        iterations=110,
        episodes=16,
        epochs=10,
        minibatches=1,
        gamma=0.98,
        gae_lambda=1.0,
        bootstrap=bootstrap,
        critic=ValueFunctionConfig(privileged=False, hidden=(), lr=0.1, warmup=110),
    )
    sim = PointConfig(num_envs=16, radius=0, wage=1, terminate=terminate)
    logs = Rig(config, sim, point_policy(chunk)).train()
    assert fmean(log["value"] for log in logs[-20:]) == approx(worth, rel=0.01)


def test_each_fit_of_the_value_function_backs_the_return_up_by_one_more_decision():
    """1 a step, for ever, at a discount of 1/2: value iteration gives 1, 3/2, 7/4 and so on."""
    sim = PointConfig(num_envs=16, radius=0, wage=1)
    for fits, value in enumerate([1, 1.5, 1.75]):
        critic = ValueFunctionConfig(privileged=False, hidden=(), lr=0.03, warmup=1, fits=fits)
        config = replace(QUICK, episodes=16, epochs=120, minibatches=1, critic=critic)
        rig = Rig(replace(config, gamma=0.5, gae_lambda=0.0), sim, point_policy(1))
        rig.learner.critic.net[0].weight.data.zero_()
        rig.train()
        assert rig.learner.prepare(rig.rollout())[1]["value"] == approx(value, abs=0.03)


def test_a_time_out_is_bootstrapped_from_its_true_last_observation():
    """With V = 10 x position[0], and no rewards, each episode's target is known exactly."""
    config = replace(QUICK, gamma=0.9, gae_lambda=1.0, critic=ValueFunctionConfig(False, hidden=()))
    rig = Rig(config, PointConfig(num_envs=5, radius=0, max_steps=5))
    layer = rig.learner.critic.net[0]
    layer.weight.data, layer.bias.data = torch.tensor([[10.0, 0.0]]), torch.zeros(1)
    rollout = rig.rollout()
    targets = rig.learner.prepare(rollout)[0].fixed["targets"].reshape(-1, 3)
    last = 10 * rollout.outcome["states"][:, 5, :1]
    assert_close(targets, last * 0.9 ** torch.tensor([5, 3, 1]))


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"ratio": "token"}, id="ppo, token"),
        pytest.param({"ratio": "action"}, id="ppo, action"),
        pytest.param({"ratio": "chunk"}, id="ppo, chunk"),
        pytest.param(
            {"critic": ValueFunctionConfig(False, (32,), 5e-3, 1, 0.2)}, id="ppo, plain critic"
        ),
        pytest.param(
            {"advantage": "group", "group_size": 8, "filter_groups": True, "length_norm": True},
            id="grpo",
        ),
    ],
)
def test_it_learns(settings):
    rig = Rig(replace(QUICK, iterations=20, episodes=128, **settings), PointConfig(num_envs=128))
    assert evaluate(rig.env, rig.policy, 200)["success"] < 0.3
    rig.train()
    assert evaluate(rig.env, rig.policy, 200)["success"] > 0.9


def test_the_ratio_starts_at_one_and_the_collectors_gap_is_logged():
    rig = Rig(QUICK)
    rollout = rig.rollout()
    assert rig.learner.prepare(rollout)[1]["log_prob_gap_max"] < 1e-5
    rollout.decisions.columns["seen"]["log_prob"] += 0.5
    batch, report = rig.learner.prepare(rollout)
    assert report["log_prob_gap"] == approx(0.5, abs=1e-5)
    terms = rig.learner.objective(batch)
    assert terms["kl"].mean.item() == approx(0, abs=1e-9)
    assert terms["clipped"].mean == 0


@pytest.mark.parametrize("ratio", ["token", "action", "chunk"])
def test_actions_that_never_ran_teach_nothing(ratio):
    def update(spoil):
        torch.manual_seed(0)
        rig = Rig(replace(QUICK, ratio=ratio, entropy=0.01), policy=point_policy(3))
        rollout = rig.rollout()
        rows = rollout.decisions
        unused = (
            rows.step[:, None] + torch.arange(3) >= rollout.outcome["length"][rows.episode, None]
        )
        assert unused.any()
        rows.columns["trace"]["draw"][unused] += spoil
        rig.learner.update(rollout, 0)
        return rig.weights()

    assert_close(update(3.0), update(0.0), rtol=0, atol=0)


def test_only_the_critic_learns_during_its_warm_up():
    rig = Rig(replace(QUICK, critic=ValueFunctionConfig(warmup=1)))
    policy, critic = rig.weights(), copy.deepcopy(rig.learner.critic.state_dict())
    rig.learner.update(rig.rollout(), 0)
    assert_close(rig.weights(), policy, rtol=0, atol=0)
    assert not any(torch.equal(v, critic[k]) for k, v in rig.learner.critic.state_dict().items())
    rig.learner.update(rig.rollout(), 1)
    assert not any(torch.equal(v, policy[k]) for k, v in rig.weights().items())


def test_by_default_too_high_a_rate_stops_the_update_early_and_is_lowered():
    logs = Rig(replace(QUICK, lr=0.3, final_lr=1.0, iterations=6)).train()
    assert logs[0]["kl_stopped"]
    assert logs[0]["policy_steps"] < QUICK.epochs * QUICK.minibatches / 2
    assert logs[-1]["lr"] < logs[0]["lr"]


def test_an_update_that_wrecks_the_policy_is_undone():
    rig = Rig(replace(QUICK, lr=5.0))
    before = rig.weights()
    assert rig.train()[0]["kl_undone"]
    assert_close(rig.weights(), before, rtol=0, atol=0)


def test_the_kl_penalty_holds_the_policy_near_its_reference():
    def drift(penalty):
        torch.manual_seed(0)
        policy = point_policy()
        config = replace(QUICK, iterations=8, kl=KLConfig(penalty=penalty))
        return Rig(config, policy=policy, reference=copy.deepcopy(policy)).train()[-1]

    assert drift(5.0)["reference_kl"] < drift(1e-6)["reference_kl"] / 10


def test_a_penalty_for_failures_alone_leaves_the_successes_out():
    def pull(success, only_failures):
        torch.manual_seed(0)
        config = replace(QUICK, kl=KLConfig(penalty=1, only_failures=only_failures))
        rig = Rig(config, policy=point_policy(), reference=point_policy())
        rollout = rig.rollout()
        rollout.outcome["success"][:] = success
        return rig.learner.objective(rig.learner.prepare(rollout)[0])["reference_kl"].mean

    assert pull(True, True) == 0 < pull(False, True) == pull(True, False)


def test_the_standard_deviation_is_annealed_to_its_final_share():
    rig = Rig(replace(QUICK, lr=1e-12, iterations=4, final_std=0.25))
    before = rig.weights()["head.log_std"]
    rig.train()
    assert_close(rig.weights()["head.log_std"].exp(), before.exp() / 4)


@pytest.mark.parametrize(("rewarded", "iteration", "share"), [(0, 0, 0.5), (1, 0, 1), (0, 1, 1)])
def test_noise_that_ruins_every_episode_is_halved_in_the_warm_up(rewarded, iteration, share):
    rig = Rig(replace(QUICK, lr=1e-12, min_rewarded=0.1, critic=replace(QUICK.critic, warmup=1)))
    before, rollout = rig.weights()["head.log_std"], rig.rollout()
    rollout.outcome["rewards"][:] = rewarded
    rig.learner.update(rollout, iteration)
    assert_close(rig.weights()["head.log_std"].exp(), share * before.exp())


def test_the_entropy_bonus_widens_the_policy():
    rig = Rig(replace(QUICK, entropy=1.0, kl=FREE))
    before = rig.weights()["head.log_std"]
    rig.train()
    assert (rig.weights()["head.log_std"] > before).all()


def test_a_loss_that_is_not_finite_changes_no_weight():
    rig = Rig(replace(QUICK, epochs=2))
    before, rollout = rig.weights(), rig.rollout()
    rollout.decisions.columns["seen"]["privileged"][:] = torch.nan
    assert rig.learner.update(rollout, 0)["skipped"] == 2 * QUICK.minibatches
    assert_close(rig.weights(), before, rtol=0, atol=0)
    assert all(tensor.isfinite().all() for tensor in rig.learner.state_dict().values())


@pytest.mark.gpu
def test_it_learns_on_a_gpu_from_a_cpu_simulator():
    config = replace(QUICK, iterations=20, episodes=128)
    rig = Rig(config, PointConfig(num_envs=128), point_policy().cuda())
    rig.train()
    assert evaluate(rig.env, rig.policy, 200)["success"] > 0.9
