"""benchmarks/vs_sb3.py gives Stable-Baselines3 the same policy and the same episodes as Hone."""

import importlib
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from algos.on_policy.learner import OnPolicyLearner
from algos.rollout.actors import Actor
from algos.rollout.episodes import Keep, roll_out
from algos.rollout.starts import Purpose, RoundRobin
from sims.mujoco.env import MujocoConfig
from sims.tasks.pick_place import PickPlace
from tests.commands import ROOT, needed
from vla.modular import ModularConfig

SIM = MujocoConfig(
    tasks=[PickPlace("red", "white", max_steps=10), PickPlace("blue", "yellow", max_steps=6)],
    num_envs=2,
    image_size=32,
)
SEED = 3


@pytest.fixture
def sb3(monkeypatch):
    needed(find_spec("stable_baselines3"), "stable-baselines3, from the dev extra")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    parts = ("envs", "ppo", "race")
    return SimpleNamespace(**{part: importlib.import_module(f"_sb3_{part}") for part in parts})


@pytest.fixture(scope="module")
def sim():
    with SIM.build(1) as env:
        yield env


@pytest.fixture
def policy(sim):
    return ModularConfig().build(sim.spec).eval()


@pytest.fixture
def model(sb3, sim, policy):
    def build(kind="batched", envs=2, **options):
        venv = sb3.envs.vector_env(kind, envs, SIM, policy.chunk, 0.98, SEED, 1)
        vision = sb3.ppo.Vision(policy, sb3.envs.sentences(sim), sim.privileged().shape[1])
        return closing(sb3.ppo.TunedPPO(venv, vision, SEED, decisions=16, **options))

    return build


def starts(sim, first, count):
    return RoundRobin(sim.tasks, Purpose.TRAINING, SEED, reword=True).pick(first, count)


@pytest.mark.parametrize("cached", [False, True])
def test_sb3_draws_scores_and_values_as_hone_does(sb3, sim, policy, model, cached):
    hone = deepcopy(policy)
    sim.reset(starts(sim, 0, 2))
    encoded, privileged = hone.encode(sim.observe()), sim.privileged()
    learner = OnPolicyLearner(hone, sb3.ppo.ALGO, privileged_size=privileged.shape[1], seed=SEED)
    with model(cached=cached) as ppo:
        seen = ppo.policy.obs_to_tensor(ppo.env.reset())[0]
        ppo.policy.set_training_mode(True)  # Which must not wake the vision's dropout.
        guess = ppo.policy(seen, deterministic=True)[0]
        draw, value, log_prob = ppo.policy(seen)
    sample = hone.sample(encoded, torch.zeros(2, *hone.noise_shape), explore=False)
    score = hone.score(encoded, {"draw": draw.unflatten(1, hone.noise_shape)})
    expected = learner.critic(learner.critic.inputs(score.features, privileged))
    torch.testing.assert_close(guess, sample.trace["draw"].flatten(1))
    torch.testing.assert_close(log_prob, score.log_prob.sum((1, 2)))
    torch.testing.assert_close(value[:, 0], expected)


@pytest.mark.parametrize(
    "kind", ["batched", "DummyVecEnv", pytest.param("SubprocVecEnv", marks=pytest.mark.slow)]
)
def test_a_vector_env_plays_hones_episodes(sim, policy, model, kind):
    """Two in a row. Each is cut short within a chunk, so its last frames are wanted too."""
    keep = Keep(decisions=True, bootstrap="timeout", frames="decisions")
    rollout = roll_out(sim, Actor(policy, sim, explore=True), starts(sim, 0, 2), keep)
    with model(kind, envs=1) as ppo:
        seen = ppo.env.reset()
        for episode, length in enumerate((10, 6)):
            own = rollout.decisions.episode == episode
            draws = rollout.decisions.columns["trace"]["draw"][own][:-1]
            shown, steps = [], 0
            for draw in draws:
                shown.append({key: value[0] for key, value in seen.items()})
                seen, _, done, (info,) = ppo.env.step(draw.clamp(-1, 1).view(1, -1).numpy())
                steps += info["steps"]
            assert (steps, done[0], info["TimeLimit.truncated"]) == (length, True, True)
            shown.append(info["terminal_observation"])
            expected = {
                name: frames[rollout.frames.episode == episode]
                for name, frames in rollout.frames.columns["images"].items()
            }
            expected["privileged"] = rollout.decisions.columns["seen"]["privileged"][own]
            expected["state"] = rollout.outcome["states"][episode, rollout.decisions.step[own]]
            for key, values in expected.items():
                got = np.stack([one[key] for one in shown]).astype(np.float32)
                assert np.isclose(got, values, atol=1e-4).mean() > 0.999, key


def test_a_success_pays_what_it_is_worth_at_the_start_of_its_chunk(sb3):
    task = MujocoConfig(num_envs=1, image_size=32)
    with task.build(1) as env:
        env.reset(starts(env, 0, 1))
        actions = []
        while not (step := env.step(env.expert()[:, None])).truncated.any():
            actions.append(step.executed[0, 0])
            if step.success.any():
                break
        low, high = torch.tensor([env.spec.action.low, env.spec.action.high])
    padded = torch.stack(actions + actions[-1:] * (-len(actions) % 4))
    with closing(sb3.envs.vector_env("batched", 1, task, 4, 0.9, SEED, 1)) as venv:
        venv.reset()
        chunks = (2 * (padded - low) / (high - low) - 1).view(len(padded) // 4, 1, -1)
        *earlier, (_, reward, done, (info,)) = (venv.step(chunk.numpy()) for chunk in chunks)
    assert not any(paid.any() or over.any() for _, paid, over, _ in earlier)
    assert (done[0], info) == (True, {"steps": (len(actions) - 1) % 4 + 1})
    assert reward[0] == pytest.approx(0.9 ** (info["steps"] - 1))


def test_sb3_trains_the_evaluated_policys_head_alone_and_the_cache_changes_nothing(
    sb3, policy, model
):
    start, ends = deepcopy(policy.state_dict()), []
    for cached in (False, True):
        policy.load_state_dict(start)
        with model(cached=cached, tuning=sb3.ppo.Tuning(warmup=1, target_kl=None)) as ppo:
            iterations = ppo.iterations()
            assert 32 < next(iterations) < 64  # Actions executed, in 16 chunks of up to 4.
            torch.testing.assert_close(policy.state_dict(), start, rtol=0, atol=0)
            next(iterations)
            assert ppo.policy_updates == sb3.ppo.ALGO.epochs * sb3.ppo.ALGO.minibatches
        ends.append(deepcopy(policy.state_dict()))
    changed = {name for name, value in ends[0].items() if not torch.equal(value, start[name])}
    assert changed == set(policy.trainable())
    torch.testing.assert_close(*ends, rtol=0, atol=1e-4)


def test_the_trial_chooses_the_fastest_of_each_way(sb3, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")  # Or importing it would set that for good.
    command, setup = importlib.import_module("vs_sb3"), sb3.race.Setup
    best = [setup("SubprocVecEnv", 8, 1), setup("batched", 128, 2, cached=True)]
    rates = {best[0]: 3, replace(best[0], threads=2): 2, best[1]: 4}
    monkeypatch.setattr(command, "try_sb3", lambda _, tried: rates.get(tried, 1))
    monkeypatch.setattr("multiprocessing.set_forkserver_preload", lambda _: None)
    options = SimpleNamespace(envs=None, cached=True)
    assert command.choose(SimpleNamespace(cores=2), options)[0] == best


@pytest.mark.slow
@pytest.mark.long
def test_both_sides_run_and_one_that_gives_up_has_no_time(sb3, tiny_run, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")  # Or importing it would set that for good.
    weights, config = tiny_run / "checkpoints/imitation.safetensors", MujocoConfig(image_size=32)
    with replace(config, num_envs=6).build(1) as eval_env:
        shared = sb3.race.Shared(weights, config, eval_env, cores=1, episodes=6, cap=0)
        options = SimpleNamespace(runs=1, envs=128, cached=False)
        figures = importlib.import_module("vs_sb3").compare(shared, options)
    (hone,), (other,) = figures["hone"]["runs"], figures["sb3"]["runs"]
    assert figures["speedup"] == hone["steps_per_second"] / other["steps_per_second"]
    assert figures["speedup_to_90"] is hone["seconds_to_90"] is other["seconds_to_90"] is None
    assert hone["iterations"] == other["iterations"] == 1
    assert hone["steps"] == pytest.approx(180 * 48, rel=0.1)
    assert other["steps"] == pytest.approx(1024 * 4, rel=0.1)
