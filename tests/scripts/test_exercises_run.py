import json
import signal
from pathlib import Path

import pytest

from tests.commands import TINY, assert_same_run, hone, metrics, start, wait_for
from tests.guides import blocks

SMALL = (
    *TINY,
    "sim.num_envs=8",
    "algo.episodes=8",
    "algo.iterations=4",
    "grounding.steps=10",
    "imitation.steps=20",
    "evaluation.episodes=4",
    "evaluation.videos=0",
    "starts.exercises.chooser=rule",
    "starts.exercises.every=12",
)


@pytest.mark.long
def test_the_manuals_task_trains_with_exercises(call):
    Path("tidy.yaml").write_text(blocks("docs/staged-tasks.md", "yaml")[0])
    summary = call("train-sim", "experiment=tidy.yaml", *SMALL, "out=run").summary
    assert list(summary["after"]["tasks"]) == ["tidy"]
    rows = [row for row in metrics(Path("run")) if row["stage"] == "rl"]
    assert all(row["exercise_share"] > 0 for row in rows)
    assert any("stage_success/tidy/1" in row for row in rows)
    log = json.loads(Path("run/exercises.json").read_text())
    assert [entry["episodes"] for entry in log] == [8, 24]


@pytest.mark.slow
@pytest.mark.heavy
def test_a_stopped_run_goes_on_as_if_it_had_not_been(tmp_path):
    words, whole, resumed = ("tasks=drawer_chain", *SMALL), tmp_path / "a", tmp_path / "b"
    assert hone("train-sim", *words, f"out={whole}").returncode == 0
    with start("train-sim", *words, f"out={resumed}") as process:
        wait_for(process, resumed, "rl", 2)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert not (resumed / "summary.json").exists()
    assert hone("train-sim", *words, f"out={resumed}").returncode == 0
    assert_same_run(whole, resumed)
    assert len({(run / "exercises.json").read_text() for run in (whole, resumed)}) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tasks=lift", "sim.num_envs=2"], "two or more stages"),
        (["tasks=drawer_chain", "algo=residual"], "only on-policy RL"),
        (["tasks=drawer_chain", "reward=progress"], "simulator's reward"),
    ],
)
def test_exercises_that_cannot_work_are_refused_before_training(call, words, message):
    assert message in call("train-sim", "starts.exercises.chooser=rule", *words, "out=run").refusal
    assert not list(Path().iterdir())
