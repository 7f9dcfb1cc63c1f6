"""No run hands back a worse policy than it was given."""

import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest
from torch.testing import assert_close

from algos.runners.evaluation import SimEvaluator
from algos.runners.run import Run
from scripts import cli, train_sim
from tests.commands import PRACTICE, TOY, assert_same_run, metrics
from tests.toys import SPEC
from vla import checkpoint
from vla.backbones.plain import PlainConfig
from vla.data.store import EpisodeStore
from vla.modular import ModularConfig

pytestmark = pytest.mark.slow
COMMON = ("evaluation.episodes=60", "cluster.device=cpu", "cluster.threads=1")
HARMFUL = (
    *("reward._target_=tests.toys.FlatReward", "algo.lr=3e-2", "algo.kl.target=null"),
    *("algo.kl.undo=null", "algo.iterations=8", "algo.episodes=64", "algo.critic.hidden=[16]"),
    *("algo.critic.warmup=0", "algo.gae_lambda=1"),
)
"""It pays for each step, so the policy learns never to finish."""


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    out = tmp_path_factory.mktemp("good") / "run"
    sizes = ("imitation.demos_per_task=40", "imitation.steps=400", "imitation.lr=1e-2")
    words = [word for word in TOY if word.startswith(("sim.", "policy."))]
    assert cli.main(["train-sim", *words, *sizes, *COMMON, "algo.iterations=0", f"out={out}"]) == 0
    assert json.loads((out / "summary.json").read_text())["after"]["success"] > 0.95
    return out


@pytest.fixture
def backwards(call, good):
    """Demonstrations that lead away from the goal."""
    assert call("collect", f"checkpoint={good}", "episodes=30", "out=shown").status == 0
    store = EpisodeStore.create("backwards", (shown := EpisodeStore("shown")).spec)
    for episode in shown:
        store.append(replace(episode, actions=-episode.actions))
    return "src=backwards"


def weights(run, name="final"):
    return checkpoint.read(Path(run, "checkpoints", f"{name}.safetensors")).weights


def success_of_the_last(call, run):
    words = (f"checkpoint={run}/checkpoints/latest.safetensors", "episodes=60", f"out=last-{run}")
    return call("evaluate", *words).summary["success"]


def test_rl_that_harms_returns_its_start_and_evaluates_it_once(call, good, monkeypatch):
    evaluated, evaluate = [], SimEvaluator.evaluate
    monkeypatch.setattr(
        SimEvaluator, "evaluate", lambda self, name: evaluated.append(name) or evaluate(self, name)
    )
    words = (f"checkpoint={good}", *COMMON, *HARMFUL, "sim.wage=1", "validation.every=6")
    done = call("train-sim", *words, "out=run")
    assert_close(weights("run"), weights(good), rtol=0, atol=0)
    assert (evaluated, done.summary["after"]) == (["imitation"], done.summary["before"])
    assert done.summary["validation"]["chosen"] == done.summary["validation"]["start"]
    for text in (done.err, Path("run/report.html").read_text()):
        assert "Nothing beat the start" in text
        assert "The return has risen while success has fallen" in text
    assert [row["step"] for row in metrics(Path("run")) if "held_out/homing" in row] == [6, 8]
    assert success_of_the_last(call, "run") < 0.8
    kept = {file.stem for file in Path("run/checkpoints").iterdir()}
    assert kept == {"imitation", "final", "latest"}


def test_an_earlier_peak_is_final_and_is_what_was_evaluated(call, monkeypatch):
    validate = SimEvaluator.validate

    def spoil_the_end(self, name):
        scores = validate(self, name)
        return replace(scores, values=[0.0] * 60) if name == "rl-step12" else scores

    monkeypatch.setattr(SimEvaluator, "validate", spoil_the_end)
    words = [word for word in TOY if word.startswith(("sim.", "policy."))]
    words += ["imitation.steps=0", "policy.head.std=0.5", "algo.lr=1e-2", "algo.episodes=64"]
    words += ["algo.iterations=12", "validation.every=4", "algo.critic.hidden=[16]", *COMMON]
    summary = call("train-sim", *words, "out=run").summary
    assert summary["validation"]["chosen"] == "rl-step8"
    assert not weights("run")["head.log_std"].equal(weights("run", "latest")["head.log_std"])
    assert call("evaluate", "checkpoint=run", "episodes=60").summary == summary["after"]

    save = Run._save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "_save", save_and_stop)
    while call("train-sim", *words, "out=stopped").status == 130:
        pass
    assert_same_run(Path("run"), Path("stopped"))


def test_a_residual_that_harms_leaves_the_base_as_final(call, good):
    words = [word for word in PRACTICE if word.startswith("algo.")]
    words += ["algo=residual", "algo.episodes=25", "algo.agent.scale=2", "algo.residual_l2=0"]
    words += ["algo.lr=1e-2", "algo.actor_ema=0.5", "algo.critics.high=null", HARMFUL[0]]
    words += [f"checkpoint={good}", *COMMON]
    summary = call("train-sim", *words, "algo.selection=null", "out=run").summary
    assert checkpoint.read("run").config == checkpoint.read(good).config
    assert summary["after"] == summary["before"]
    assert success_of_the_last(call, "run") < 0.9
    call("train-sim", *words, "out=selected")
    assert success_of_the_last(call, "selected") == 1  # The correction has earned no trust.


@pytest.mark.parametrize("command", [("train-offline",), ("train-sim", "algo.iterations=0")])
def test_imitation_that_harms_returns_what_it_was_given(call, good, backwards, command):
    words = (f"checkpoint={good}", backwards, "imitation.steps=200", "imitation.lr=1e-2")
    summary = call(*command, *words, "self_imitation=0", *COMMON, "out=run").summary
    assert summary["before"]["success"] < 0.5 < summary["given"]["success"]
    assert summary["after"] == summary["given"]
    assert_close(weights("run"), weights(good), rtol=0, atol=0)


@pytest.mark.parametrize("command", [("train-offline",), ("train-sim", "algo.iterations=0")])
def test_a_few_demonstrations_do_not_make_a_good_policy_forget(call, good, command):
    assert call("collect", f"checkpoint={good}", "episodes=2", "out=two").status == 0
    store = EpisodeStore.create("sideways", (shown := EpisodeStore("two")).spec)
    for episode in shown:
        store.append(replace(episode, actions=episode.actions * [1, 0]))
    words = (*command, f"checkpoint={good}", "src=sideways", "imitation.steps=300", *COMMON)
    alone = call(*words, "imitation.lr=1e-2", "self_imitation=0", "out=alone").summary
    mixed = call(*words, "imitation.lr=0.1", "out=mixed").summary  # Which is eased to the same.
    assert mixed["before"]["success"] > alone["before"]["success"] + 0.25


@pytest.mark.parametrize("command", [("train-offline",), ("train-sim", "algo.iterations=0")])
def test_a_checkpoint_takes_smaller_steps_the_more_it_succeeds(call, good, backwards, command):
    """Adam's first step moves a weight by the learning rate, whatever its gradient."""
    words = (*command, f"checkpoint={good}", backwards, "imitation.steps=1", *COMMON)
    assert call(*words, "validation.episodes=0", "out=run").status == 0
    success = fmean(episode.success for episode in EpisodeStore("run/self_imitation"))
    start, end = weights(good), weights("run")
    moved = max((end[name] - start[name]).abs().max() for name in start if "head" in name)
    assert success > 0.8
    assert moved.item() == pytest.approx(1e-3 * 0.1**success, rel=0.01)


def test_with_no_simulator_held_out_data_chooses_and_is_not_called_success(call, good, backwards):
    checkpoint.save(checkpoint.read(good).policy(), "bare.safetensors")
    words = ("checkpoint=bare.safetensors", "imitation.steps=100", "valid=0.3", *COMMON)
    done = call("train-offline", *words, "src=shown", "imitation.lr=1", "out=run")
    assert done.summary["validation"]["measure"] == "action_error"
    assert done.summary["validation"]["chosen"] == "given"
    assert "is not success" in done.err
    assert "after" not in done.summary
    other = call("train-offline", *words, backwards, "imitation.lr=1e-2", "out=other").summary
    assert other["validation"]["chosen"] == "imitation"


def test_a_checkpoint_with_small_batches_takes_small_updates(good):
    def target(*words):
        return train_sim.configure(train_sim.parse(words)[0]).algo.kl.target

    checkpoint.save(ModularConfig(PlainConfig()).build(SPEC), plain := good / "plain.safetensors")
    assert target("sim=gymnasium", "sim.id=Pendulum-v1", f"checkpoint={plain}") == 0.01
    assert target(f"checkpoint={good}") == 0.08


def test_with_no_validation_the_last_weights_are_final(call, good):
    words = (f"checkpoint={good}", *COMMON, *HARMFUL, "validation.episodes=0", "out=run")
    assert "validation" not in call("train-sim", *words).summary
    assert_close(weights("run"), weights("run", "latest"), rtol=0, atol=0)


def test_rl_stops_when_there_is_nothing_left_to_gain(call, good):
    words = ("algo.iterations=9", "algo.episodes=16", "algo.lr=1e-6", "validation.every=2")
    done = call(
        "train-sim", f"checkpoint={good}", *COMMON, *words, "validation.solved=0.8", "out=r"
    )
    assert done.status == 0
    assert [row["step"] for row in metrics(Path("r")) if row["stage"] == "rl"] == [1, 2]
    assert checkpoint.read("r/checkpoints/final.safetensors").weights
