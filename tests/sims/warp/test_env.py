"""`sim=warp` as a user meets it."""

import json
import subprocess
import sys

import av
import pytest

from algos.evaluation import held_out
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from scripts import cli
from sims.conformance.suite import check
from sims.warp.env import WORLDS, WarpConfig
from tests.commands import ROOT, TINY, metrics
from vla.errors import HoneError

pytestmark = pytest.mark.long


@pytest.mark.slow
def test_it_conforms(device):
    with WarpConfig(num_envs=3, device=device).build() as env:
        check(env).require(may_skip=("run_on", "official_starts"))


@pytest.mark.slow
def test_it_trains_and_makes_videos(device, tmp_path, capsys):
    less = ("grounding.steps=10", "imitation.steps=20", "algo.iterations=2", "algo.episodes=6")
    given = dict(word.split("=") for word in (*TINY, *less))
    given |= {"sim.num_envs": 6, "evaluation.episodes": 2, "sim.randomization.texture": 0.5}
    given |= {"sim.device": device, "cluster.device": device, "cluster.threads": 1, "out": tmp_path}
    assert cli.main(["train-sim", "experiment=warp", *(f"{k}={v}" for k, v in given.items())]) == 0
    assert json.loads(capsys.readouterr().out)["episodes"] == 12
    last = metrics(tmp_path)[-1]
    assert (last["used"], last["faults"]) == (6, 0)
    assert last["kl"] > 0
    with av.open(tmp_path / "videos" / "after_0.mp4") as video:
        assert next(video.decode()).to_ndarray(format="rgb24").std() > 10


@pytest.mark.slow
def test_the_default_number_of_worlds_suits_the_device_and_all_of_them_run(device):
    with WarpConfig(device=device, cameras=()).build() as env:
        assert (env.device.type, env.num_envs) == (device, WORLDS[device])
        outcome = roll_out(env, ExpertActor(env), held_out(env.tasks, env.num_envs, 1)).outcome
    assert outcome["success"].float().mean() >= 0.95


@pytest.mark.parametrize("name", ["cuda:99", "gpu"])
def test_a_device_that_is_not_there_is_refused(device, name):
    with pytest.raises(HoneError, match=rf"sim.device={name} is not on .* auto, cpu"):
        WarpConfig(device=name).build()


@pytest.mark.slow
def test_without_the_extra_the_config_loads_and_building_names_it():
    code = (
        "import sys; sys.modules['mujoco_warp'] = sys.modules['warp'] = None\n"
        "from sims.warp.env import WarpConfig; WarpConfig().build()"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.stderr.endswith('run: pip install ".[warp]"\n')
