"""Several kinds of task, randomised, with both start pickers and the shifts, through commands."""

import json
import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest

import vla
from algos.jobs.evaluate import EvaluateConfig
from scripts import settings
from sims.env import EnvConfig
from sims.tasks import suites
from tests.commands import TINY, TOY, assert_same_run, hone, metrics, start, wait_for
from vla import checkpoint
from vla.config import build, dump

AXES = ["layout", "distractors", "camera", "light", "wording"]
MIXED = (
    *TINY,
    "sim.tasks=[{_target_:sims.tasks.cubes.Lift,max_steps:16},"
    "{_target_:sims.tasks.drawer.OpenDrawer,max_steps:16}]",
    "randomization=standard",
    "policy.backbone.skills=2",
    "starts.curriculum=true",
    "starts.along_demonstrations=0.4",
    "evaluation.shift_episodes=4",
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "mixed"
    done = hone("train-sim", *MIXED, f"out={out}")
    assert done.returncode == 0, done.stderr
    return out


def sim_of(*arguments):
    data = settings.compose(EvaluateConfig, settings.parse("evaluate", arguments))
    return build(EvaluateConfig, data).sim


def test_no_run_trains_on_a_shift(call):
    assert "held out" in call("train-sim", "sim.shift=camera").refusal


def test_the_shipped_lists_of_tasks_are_the_suites():
    assert sim_of("tasks=multitask").tasks == suites.multitask()
    assert sim_of("tasks=pick_place").tasks == sim_of().tasks
    assert sim_of("tasks=peg", "sim=warp").tasks == suites.everything()[-1:]


@pytest.mark.slow
@pytest.mark.long
def test_another_engine_takes_over_the_tasks_that_a_checkpoint_was_trained_on(run, tmp_path):
    own, other = sim_of(f"checkpoint={run}"), sim_of(f"checkpoint={run}", "sim=warp")
    assert type(own) is not type(other)
    assert (other.tasks, other.image_size) == (own.tasks, 32)
    assert other.randomization == own.randomization
    notes = {"sim": dump(other, EnvConfig)}
    checkpoint.save(vla.load(run), file := tmp_path / "from_warp.safetensors", notes)
    for engine in ("warp", "mujoco", "so101"):
        assert sim_of(f"checkpoint={file}", f"sim={engine}").tasks == own.tasks
    assert sim_of(f"checkpoint={file}", "sim=so101").arm == sim_of("sim=so101").arm
    assert sim_of(f"checkpoint={run}", "tasks=lift").image_size == 32


@pytest.mark.slow
def test_a_run_reports_its_shifts_and_its_pickers(run):
    summary = json.loads((run / "summary.json").read_text())
    for label in ("before", "after"):
        assert {k: v["episodes"] for k, v in summary[label]["shifts"].items()} == dict.fromkeys(
            AXES, 4
        )
    words = [node.text for node in ElementTree.parse(run / "shifts.svg").iter() if node.text]
    assert {*AXES, "Before RL", "After RL"} <= set(words)
    rows = [row for row in metrics(run) if row["stage"] == "rl"]
    assert any(row.get("success_part_way") for row in rows)
    assert rows[0]["share/open_drawer"] == 0.5 != rows[-1]["share/open_drawer"]


@pytest.mark.slow
def test_the_policy_tells_skills_apart_in_words_that_it_never_saw(run):
    reader = vla.load(run).backbone.locator.reader
    assert reader.skill(["hoist the blue brick", "tug the drawer"]).argmax(-1).tolist() == [0, 1]


@pytest.mark.slow
@pytest.mark.heavy
def test_a_stopped_curriculum_goes_on_as_if_it_had_not_been(run, tmp_path):
    with start("train-sim", *MIXED, f"out={tmp_path}") as process:
        wait_for(process, tmp_path, "rl", 2)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert not (tmp_path / "summary.json").exists()
    assert hone("train-sim", *MIXED, f"out={tmp_path}").returncode == 0
    assert_same_run(run, tmp_path)


@pytest.mark.slow
@pytest.mark.long
def test_evaluate_repeats_the_runs_shifts(call, run):
    shutil.copytree(run, "run")
    result = call("evaluate", "checkpoint=run", "shifts=true", "episodes=4", "videos=0", "out=o")
    assert (
        result.summary["shifts"]
        == json.loads(Path("run/summary.json").read_text())["after"]["shifts"]
    )
    assert "Held-out shifts" in Path("o/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("evaluation.shift_episodes=4", "PointConfig has no held-out shifts"),
        ("starts.along_demonstrations=0.5", "cannot begin from a snapshot"),
        ("tasks=drawr", "Did you mean 'drawer'"),
    ],
)
def test_what_a_simulator_cannot_do_is_said_before_anything_is_written(call, setting, message):
    assert message in call("train-sim", *TOY, setting, "out=run").refusal
    assert not list(Path().iterdir())
