import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from torch.testing import assert_close

from tests.commands import TINY, TOY, hone, metrics, snapshot
from vla import checkpoint


@pytest.mark.slow
@pytest.mark.long
def test_a_pixel_policy_really_learns(tmp_path):
    """The main job from nothing, with fewer steps: two tasks that differ only in their words."""
    task = "{_target_:sims.tasks.pick_place.PickPlace,cube:%s}"
    done = hone(
        "train-sim",
        f"sim.tasks=[{task % 'red'},{task % 'blue'}]",
        "grounding.scenes=4000",
        "grounding.steps=900",
        "grounding.queries=2",
        "imitation.demos_per_task=5",
        "algo.iterations=24",
        "evaluation.episodes=200",
        "evaluation.videos=0",
        "cluster.device=cpu",
        "cluster.threads=1",
        f"out={tmp_path}",
    )
    assert done.returncode == 0, done.stderr
    before, after = (json.loads(done.stdout)[label] for label in ("before", "after"))
    assert after["success"] > max(0.7, before["success"] + 0.2), done.stderr


def test_a_run_folder_holds_the_whole_record(tiny_run):
    summary = json.loads((tiny_run / "summary.json").read_text())
    rl = [row for row in metrics(tiny_run) if row["stage"] == "rl"]
    assert [row["step"] for row in rl] == [1, 2, 3, 4, 5, 6]
    assert all(row["log_prob_gap"] < 1e-4 for row in rl)
    assert summary["episodes"] == 6 * 12
    assert summary["env_steps"] == sum(round(row["length"] * 12) for row in rl)
    assert summary["wall_seconds"] == pytest.approx(sum(summary["seconds"].values()), abs=1)
    for label in ("before", "after"):
        assert set(summary[label]) == {
            *("success", "episodes", "low", "high", "tasks"),
            "return",
            "max_reward",
        }
        assert [task["episodes"] for task in summary[label]["tasks"].values()] == [2] * 6
        assert (tiny_run / "videos" / f"{label}_0.mp4").is_file()
    assert yaml.safe_load((tiny_run / "config.yaml").read_text())["algo"]["gamma"] == 0.929
    versions = json.loads((tiny_run / "run.json").read_text())["versions"]
    assert torch.__version__.startswith(versions["torch"])


def test_rl_changes_the_head_and_nothing_else(tiny_run):
    before, after = (
        checkpoint.read(tiny_run / "checkpoints" / f"{name}.safetensors").weights
        for name in ("imitation", "latest")
    )
    for name in before:
        assert torch.equal(before[name], after[name]) != name.startswith("head."), name


def test_the_seed_decides_the_run(call):
    for seed, out in [(1, "a"), (1, "b"), (2, "c")]:
        assert call("train-sim", *TOY, f"seed={seed}", f"out={out}").summary["episodes"] == 48
    a, b, c = (checkpoint.read(f"{out}/checkpoints/latest.safetensors").weights for out in "abc")
    assert_close(a, b, rtol=0, atol=0)
    assert not torch.equal(a["head.log_std"], c["head.log_std"])


def test_grpo_runs_with_a_kl_penalty_and_a_users_reward(call):
    reward = ("reward._target_=tests.toys.FlatReward", "reward.each=-1")
    assert call("train-sim", *TOY, "experiment=grpo", "algo.kl.penalty=0.1", *reward).summary
    last = metrics(Path("runs/grpo-seed0"))[-1]
    assert last["return"] == pytest.approx(-last["length"])
    assert last["reference_kl"] > 0
    assert "value" not in last


def test_a_finished_run_is_left_as_it_is(call):
    first = call("train-sim", *TOY, "out=Zoë's run [1], new")
    files = snapshot(Path("Zoë's run [1], new"))
    again = call("train-sim", *TOY, "out=Zoë's run [1], new/", "save_seconds=99")
    assert again.summary == first.summary
    assert "finished already" in again.err
    assert snapshot(Path()) == files


def test_an_out_that_holds_something_else_is_refused_and_untouched(call):
    assert call("train-sim", *TOY, "out=run").summary
    Path("papers").mkdir()
    Path("papers/thesis.tex").write_text("mine")
    files = snapshot(Path())
    assert "seed: was 0, is now 1" in call("train-sim", *TOY, "out=run", "seed=1").refusal
    assert "different run, of train-sim" in call("collect", "out=run").refusal
    assert "different run, of train-sim" in call("evaluate", "checkpoint=run", "out=run").refusal
    assert "is not empty" in call("train-sim", *TOY, "out=papers").refusal
    assert "is not a folder" in call("train-sim", *TOY, "out=papers/thesis.tex").refusal
    assert "Cannot write" in call("train-sim", *TOY, "out=papers/thesis.tex/run").refusal
    assert snapshot(Path()) == files


def test_a_run_goes_on_from_another_ones_checkpoint(call):
    first = call("train-sim", *TOY, "out=first").summary
    rest = [word for word in TOY if not word.startswith(("sim.", "policy."))]
    second = call("train-sim", *rest, "checkpoint=first", "out=second").summary
    assert second["before"] == first["after"]
    assert {row["stage"] for row in metrics(Path("second"))} == {"rl"}
    assert yaml.safe_load(Path("second/config.yaml").read_text())["policy"]["chunk"] == 2
    assert "its own policy" in call("train-sim", "policy.chunk=3", "checkpoint=first").refusal


def test_an_unfinished_checkpoint_is_called_so(call):
    assert call("train-sim", *TOY, "out=run").summary
    saved = checkpoint.read("run/checkpoints/latest.safetensors")
    saved.notes["ledger"]["finished"] = {"grounding": None}
    checkpoint.save(saved.policy(), "early.safetensors", saved.notes)
    assert "has not finished" not in call("evaluate", "checkpoint=run").err
    assert "has not finished" in call("evaluate", "checkpoint=early.safetensors").err
    assert "Resume it" in call("train-sim", "checkpoint=early.safetensors").refusal


def test_faults_are_told_once_and_the_run_goes_on(call):
    outcome = call("train-sim", *TOY, "sim.fault_every=4")
    assert outcome.summary["episodes"] == 48
    assert outcome.err.count("4 episodes were left out") == 1


def test_a_run_that_cannot_learn_stops_with_sound_weights(call):
    assert "not finite" in call("train-sim", *TOY, "sim.wage=1e38", "out=run").refusal
    assert all(weight.isfinite().all() for weight in checkpoint.read("run").weights.values())


@pytest.mark.slow
@pytest.mark.long
def test_wandb_gets_the_curves_and_the_summary(tmp_path, monkeypatch):
    def read(*query):
        command = [sys.executable, "-m", "wandb", "leet", *query, run / "wandb"]
        return json.loads(subprocess.check_output(command))

    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    run = tmp_path / "run"
    done = hone("train-sim", *TOY, "wandb.mode=offline", f"out={run}")
    assert done.returncode == 0, done.stderr
    history = read("history", "--keys", "rl/success")
    assert (history["state"], history["axes"]) == ("finished", {"rl/success": "rl/step"})
    logged = [(row["rl/step"], row["rl/success"]) for row in history["rows"]]
    assert logged == [(r["step"], r["success"]) for r in metrics(run) if r["stage"] == "rl"]
    assert read("summary")["summary"]["after"] == json.loads(done.stdout)["after"]


def test_wandb_without_its_extra_says_how_to_get_it(call, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert 'pip install ".[wandb]"' in call("train-sim", *TOY, "wandb.mode=offline").refusal


@pytest.mark.gpu
def test_every_stage_runs_on_a_gpu(tmp_path):
    done = hone("train-sim", *TINY, "cluster.device=cuda", f"out={tmp_path}")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["episodes"] == 72
