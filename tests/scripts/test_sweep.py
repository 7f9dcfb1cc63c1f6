"""`train-sim -m` and `compare`."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from algos.evaluation import tally
from algos.reports.comparison import over_seeds
from scripts import train_sim
from tests.commands import TOY, metrics, snapshot, start, wait_for
from vla import checkpoint


def plan(*words):
    out, plans, configs = train_sim.plan(train_sim.parse(words)[0])
    return {str(own.out.relative_to(out)): c for own, c in zip(plans, configs, strict=True)}


def test_every_combination_gets_a_folder_named_by_its_values():
    runs = plan("seed=range(0,2)", "algo.lr=4e-4,8e-4", "algo.epochs=2")
    assert {name: (c.algo.lr, c.seed, c.algo.epochs) for name, c in runs.items()} == {
        f"algo.lr={lr},seed={seed}": (lr, seed, 2) for lr in (4e-4, 8e-4) for seed in (0, 1)
    }


def test_groups_words_and_lists_sweep_too():
    runs = plan("algo=glob(*po)", "sim.cameras=[front],[front,wrist]").values()
    assert [(c.algo.advantage, len(c.sim.cameras)) for c in runs] == [
        (advantage, cameras) for advantage in ("group", "gae") for cameras in (1, 2)
    ]
    assert [c.wandb.mode for c in plan("wandb.mode=offline,online").values()] == [
        "offline",
        "online",
    ]


def test_text_is_literal_unless_it_is_a_choice(tmp_path):
    (file := tmp_path / "Zoë's [1], new.yaml").write_text("seed: 5")
    (only,) = plan(f"experiment={file}", "src=a,b", "out=range(0,2)").values()
    assert (only.src, only.out) == ("a,b", "range(0,2)/seed=5")
    runs = plan("src=choice('../é, b','../é,/b')")
    assert [config.src for config in runs.values()] == ["../é, b", "../é,/b"]
    assert [Path(name).name for name in runs] == list(runs)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train-sim -m algo.gamma=0.9,1.5", "With algo.gamma=1.5: algo.gamma must be from 0 to 1"),
        ("train-sim -m algo=ppo,gpro", "Did you mean 'grpo'"),
        ("train-sim -m algo.lr=interval(0,1)", "Cannot sweep"),
        ("train-sim -m seed=range(0,0)", "has no values"),
        ("train-sim -m seed=range(0,1000000000)", "too many values"),
        ("train-sim --multirun seed=0,1 member=2", "from 0 to 1"),
        ("train-sim member=0", "Add -m"),
        ("train-sim algo=ppo,grpo", "run train-sim with -m"),
        ("train-sim out=s/runtime_resources/working_dir_files/x/run", "absolute path"),
        ("compare", "Name the runs"),
        ("compare gone", "gone does not exist"),
        ("compare .", "holds no run"),
    ],
)
def test_bad_input_is_refused_before_any_run(call, words, message):
    assert message in call(*words.split()).refusal
    assert not list(Path().iterdir())


def test_a_check_lists_the_runs_and_starts_none(call):
    runs = ["runs/ppo-sweep/seed=3", "runs/ppo-sweep/seed=1"]
    assert call("train-sim", "--check", "-m", "seed=3,1").summary == {"ray": False, "runs": runs}
    assert call("train-sim", "--check", "cluster=hybrid").out.startswith('{"ray": true')
    assert not list(Path().iterdir())


def statuses(summary):
    return [run["status"] for setting in summary["settings"] for run in setting["runs"]]


@pytest.mark.slow
@pytest.mark.heavy
def test_a_sweep_outlives_a_failure_and_a_signal_and_resumes(call):
    assert call("collect", *TOY[:1], "episodes=4", "out=demos").summary
    fixed = (*TOY, "algo.iterations=120", "save_seconds=1000")
    words = ("-m", *fixed, "src=choice(gone,demos)", "out=Zoë's #1")
    out = Path("Zoë's #1")
    run = out / "src=demos,seed=0"
    with start("train-sim", *words) as process:
        wait_for(process, run, "rl", 2)
        process.terminate()
        _, err = process.communicate()
    assert (process.returncode, "Traceback" in err) == (128 + signal.SIGTERM, False)
    assert checkpoint.read(run).notes["ledger"]["step"] == metrics(run)[-1]["step"] < 120
    assert statuses(json.loads((out / "summary.json").read_text())) == ["failed", "unfinished"]

    before = snapshot(out)
    assert "algo.epochs: was" in call("train-sim", *words, "algo.epochs=1").refusal
    assert snapshot(out) == before

    summary = call("train-sim", *words, "member=1").summary
    assert (summary["finished"], statuses(summary)) == (False, ["failed", "finished"])
    assert "gone does not exist" in summary["settings"][0]["runs"][0]["error"]
    assert 'href="src%3Ddemos%2Cseed%3D0/report.html"' in (out / "report.html").read_text()
    assert [row["step"] for row in metrics(run) if row["stage"] == "rl"] == list(range(1, 121))


@pytest.mark.slow
@pytest.mark.long
def test_a_sweep_that_cannot_begin_leaves_nothing(call):
    assert "gone does not exist" in call("train-sim", "-m", *TOY, "src=gone").refusal
    assert not list(Path().iterdir())


def test_runs_that_differ_only_in_their_seed_are_one_setting(call):
    words = {"a": ["seed=0"], "b": ["seed=1"], "<b>c": ["algo.lr=0.01"]}
    done = [call("train-sim", *TOY, *own, f"out={name}").summary for name, own in words.items()]
    shutil.copytree("<b>c", "half")
    Path("half/summary.json").unlink()
    summary = call("compare", *words, "half", "./a", "out=all").summary
    usual, fast = summary["settings"]
    assert (fast["setting"], [run["seed"] for run in usual["runs"]]) == ("algo.lr=0.01", [0, 1])
    assert usual["after"]["success"] == sum(own["after"]["success"] for own in done[:2]) / 2
    assert statuses(summary) == ["finished"] * 3 + ["unfinished"]
    page = Path("all/report.html").read_text()
    assert (page.count("<polyline"), "<b>" in page) == (8, False)

    before = snapshot(Path("a"))
    assert "holds no sweep" in call("compare", "b", "out=a").refusal
    assert snapshot(Path("a")) == before
    Path("b/summary.json").write_text("{}")
    assert "not the summary" in call("compare", "b").refusal


def test_an_interval_covers_the_seeds_spread_and_the_episodes_noise():
    def seeds(*wins):
        return over_seeds([tally(["task"] * 100, [i < n for i in range(100)]) for n in wins])

    spread = seeds(40, 50, 60)  # 0.5 ± 4.303 * 0.1 / √3
    assert (spread["low"], spread["high"]) == pytest.approx((0.2516, 0.7484), abs=1e-4)
    assert seeds(*[30, 70] * 8)["high"] == pytest.approx(0.5 + 2.131 * 0.2066 / 4, abs=1e-3)
    assert seeds(100, 100, 100)["low"] == pytest.approx(0.9874, abs=1e-4)
