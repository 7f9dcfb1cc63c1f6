import json
import subprocess
import sys
from collections import Counter

import pytest

from scripts import cli
from sims import interpreters
from sims.gyms.metaworld import GROUPS, SUITES, MetaworldConfig
from tests.commands import ROOT, metrics, needed
from tests.conformance import conform
from vla.config import build
from vla.errors import HoneError
from vla.files import read_yaml

pytestmark = pytest.mark.long

SHIPPED = read_yaml(ROOT / "configs" / "sim" / "metaworld.yaml")


@pytest.fixture(scope="module")
def python():
    try:
        interpreters.install("metaworld")
    except HoneError as error:
        needed(None, f"Meta-World in an environment of its own: {error}")
    return interpreters.python("metaworld")


@pytest.mark.heavy
def test_it_conforms(python):
    settings = {"suite": "pick-place-v3", "num_envs": 2, "max_steps": 80}
    with build(MetaworldConfig, SHIPPED | settings).build(1) as env:
        conform(env, ["run_on", "snapshots", "official_starts", "scenes"])


def test_the_suites_are_meta_worlds_own(python):
    script = "from metaworld.env_dict import *; print(*MT10_V3); print(*MT50_V3)"
    lines = subprocess.check_output([python, "-I", "-c", script], text=True).splitlines()
    assert [sorted(line.split()) for line in lines] == [sorted(own) for own in SUITES.values()]


def test_a_wrong_task_or_a_missing_set_up_comes_with_the_fix(tmp_path, monkeypatch):
    with pytest.raises(HoneError, match="Did you mean 'pick-place-v3'"):
        build(MetaworldConfig, SHIPPED | {"suite": "reach-v3,pick-place"})
    monkeypatch.setenv("HONE_SIM_HOME", str(tmp_path))
    with pytest.raises(HoneError, match="hone setup-sim metaworld"):
        build(MetaworldConfig, SHIPPED).build(1)


@pytest.mark.slow
def test_its_experts_play_the_same_episodes_as_without_the_adapter(python):
    script = ROOT / "benchmarks" / "metaworld_experts.py"
    command = [sys.executable, script, "--episodes=1", "--threads=1"]
    result = json.loads(subprocess.check_output(command))
    assert result["same_episodes"] == 10
    assert result["adapter"] == result["alone"]
    assert result["adapter"]["success"] >= 0.8


@pytest.mark.slow
def test_train_sim_imitates_and_updates(python, tmp_path):
    arguments = (
        *("sim=metaworld", "sim.suite=reach-v3,drawer-close-v3", "sim.num_envs=2"),
        *("sim.cameras={}", "sim.state.things.key=obs[4:39]", "sim.max_steps=100"),
        *("imitation.demos_per_task=2", "imitation.steps=100", "algo.iterations=2"),
        *("algo.episodes=2", "algo.epochs=1", "algo.critic.warmup=1", "evaluation.episodes=2"),
        *("cluster.threads=1", "cluster.device=cpu", f"out={tmp_path / 'run'}"),
    )
    assert cli.main(["train-sim", *arguments]) == 0
    rows = metrics(tmp_path / "run")
    assert rows[0]["stage"] == "imitation"
    assert rows[-1]["policy_steps"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "tasks",
    [
        ["stick-push-v3", "basketball-v3", "box-close-v3", "lever-pull-v3"],
        pytest.param(SUITES["MT50"], marks=pytest.mark.heavy),
    ],
)
def test_leaving_out_rewards_and_sharing_models_changes_no_observation(python, tasks):
    command = [python, "-m", "tests.metaworld_side", *tasks]
    assert float(subprocess.check_output(command, cwd=ROOT)) == len(tasks)


def test_the_groups_have_the_published_sizes():
    assert Counter(GROUPS.values()) == {"easy": 28, "medium": 11, "hard": 6, "very_hard": 5}
    assert list(GROUPS) == SUITES["MT50"]
