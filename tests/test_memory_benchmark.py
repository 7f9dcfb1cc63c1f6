"""The memory estimate against torch's own allocator, and the 24 GB presets, with tiny models."""

import importlib
import weakref
from itertools import accumulate

import pytest
import torch

from algos import memory
from algos.runners.config import TrainSimConfig
from scripts import cli, settings, train_sim
from scripts.arguments import overridden
from tests import families
from tests.commands import ROOT, metrics
from vla.config import build
from vla.pretrained.weights import read_weights, write_weights

CPU = torch.device("cpu")


@pytest.fixture
def ppo(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("_family_ppo")


def allocators_peak(work):
    """The most bytes that torch's CPU allocator held beyond those at the start."""
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        work()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "mode", "micro_batch"),
    [("pi05", "frozen", 3), ("pi0", "full", 6), ("smolvla", "lora", 3), ("groot", "frozen", 6)],
)
def test_it_holds_where_activations_are_much_of_it(ppo, tmp_path, name, mode, micro_batch):
    tuning, size = {"mode": mode, "dtype": "bfloat16"}, ppo.Size(0.05, 8)
    case = ppo.Case(name, "cpu", 1, size, tuning, 3, 2, 1, micro_batch, ("front",))
    job = ppo.prepare(case, tmp_path)
    with ppo.open_env(job.sim, 1) as env:
        ppo.randomize(policy := ppo.load(job.policy, env, CPU))
        weights, *rest = memory.estimate(policy, env, job.memory, ppo.NO_IMITATION, job.algo)
        assert all(weight.grad is None for weight in policy.parameters())
        peak = allocators_peak(lambda: list(ppo.iterations(policy, env, job)))
    assert weights.name == "weights"
    assert sum(need.size for need in rest) == pytest.approx(peak, rel=0.1)


@pytest.mark.parametrize("name", ["pi05_24gb", "oft_24gb"])
def test_the_benchmarks_read_a_preset_as_the_command_does(ppo, tmp_path, name):
    line = settings.parse("train_sim", ["out=x", f"experiment={name}"])
    job, read = build(TrainSimConfig, train_sim.compose(line)), ppo.read_preset(name)
    own = ppo.prepare(ppo.Case(name, size=ppo.Size(0.05, 8)), tmp_path)
    assert (own.policy.tuning, own.memory) == (job.policy.tuning, job.memory)
    assert build(type(job.algo), read["algo"]) == job.algo
    assert build(type(job.sim), read["sim"]) == job.sim


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("name", ["pi05_24gb", "oft_24gb"])
def test_a_preset_trains_and_never_holds_two_policies(ppo, tmp_path, monkeypatch, name):
    write = ppo.WRITERS[name.partition("_")[0]]
    write(source := tmp_path / "model", ppo.Size(0.05, 8))
    draws = torch.Generator().manual_seed(0)
    zeros = read_weights(source).items()
    write_weights(source, {k: 0.05 * torch.randn(t.shape, generator=draws) for k, t in zeros})
    placed, alive = weakref.WeakSet(), []

    def place(policy, device):
        placed.add(policy)
        alive.append(len(placed))
        return policy

    monkeypatch.setattr(memory, "place", place)
    monkeypatch.setattr("algos.runners.checkpoint_selection.CheckpointSelection.is_last", False)
    words = [f"experiment={name}", "sim=mujoco", f"policy.source={source}", *families.SMALL_RUN]
    words = [word for word in words if not word.startswith(("algo.kl", "imitation.steps"))]
    words += [*(f"sim.tasks.{task}.max_steps=24" for task in range(6)), "sim.num_envs=2"]
    words += ["policy.tokenizer=null"] * (name == "pi05_24gb")
    words += ["imitation.steps=1", "algo.episodes=2", "validation.episodes=1"]
    assert cli.main(overridden(["train-sim", *words, f"out={tmp_path / 'run'}"])) == 0
    last = metrics(tmp_path / "run")[-1]
    assert last["policy_steps"] > 0
    assert last["kl"] > 0
    assert alive == [1, 1, 1]  # At the end it loads the chosen weights, and then the last again.
