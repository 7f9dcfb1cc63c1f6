"""`sim=maniskill` as its users get it: in workers on the CPU, and batched on a GPU."""

import json
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch

from scripts import train_sim
from sims.conformance.suite import check
from sims.maniskill.env import ManiSkillConfig
from tests.commands import ROOT, hone, metrics
from vla.data.start import Start
from vla.errors import HoneError
from vla.spec import Camera

pytestmark = pytest.mark.long

TINY = (
    "grounding.scenes=6",
    "grounding.steps=10",
    "grounding.batch_size=4",
    "imitation.demos_per_task=1",
    "imitation.steps=50",
    "algo.iterations=2",
    "algo.episodes=2",
    "algo.critic.warmup=1",
    "evaluation.episodes=2",
    "evaluation.videos=0",
    "cluster.threads=1",
)


@pytest.fixture(scope="module")
def workers(installed):
    """One for all tests, since a worker's first frame takes a quarter of a minute."""
    settings = {"cameras": {"front": "base_camera"}, "image_size": 96, "max_steps": 24}
    with ManiSkillConfig(backend="cpu", num_envs=2, **settings).build(1) as env:
        yield env


@pytest.mark.slow
def test_it_conforms(workers):
    assert workers.spec.cameras == (Camera("front", 96, 96),)
    check(workers).require(may_skip=["official_starts"])


@pytest.mark.slow
def test_scenes_label_the_cube_and_keep_the_goal_out_of_sight(workers):
    scenes = workers.scenes([Start("PickCube-v1", seed) for seed in (0, 5)])
    tool, goal = (
        scenes.state[:, workers.spec.state_columns([name], "")]
        for name in ("tool_position", "goal_pos")
    )
    torch.testing.assert_close(scenes.offsets[:, 0, 1], goal - tool)
    cube, hidden = scenes.pixels["front"][:, 0].unbind(1)
    assert (hidden.abs() > 1).all()
    for frame, place in zip(scenes.images["front"].int(), cube, strict=True):
        red = ((frame[..., 0] > 100) & (frame[..., 1:].amax(-1) < 30)).nonzero().float()
        assert (red.mean(0).flip(0) + 0.5 - 48 * (place + 1)).norm() < 2


@pytest.mark.slow
def test_the_viewer_shows_the_goal_and_the_policys_camera_never_does(workers):
    workers.reset([Start("PickCube-v1", 0)] * 2)
    first = torch.tensor([True, False])
    frames = workers.view(first, 200), workers.observe(first).images["front"]
    green = [(f[..., 1].int() - f[..., ::2].amax(-1) > 80).any() for f in frames]
    assert (frames[0].shape, green) == ((1, 200, 200, 3), [True, False])


@pytest.mark.slow
def test_the_experiment_updates_a_policy(workers, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(ManiSkillConfig, "build", lambda *_: nullcontext(workers))
    assert train_sim.main(["experiment=maniskill", *TINY, f"out={tmp_path}"]) == 0
    summary = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert summary["episodes"] == 4
    assert summary["after"]["at_end"]["success"] <= summary["after"]["success"]
    assert metrics(tmp_path)[-1]["kl"] > 0


@pytest.mark.slow
def test_a_missing_vulkan_driver_is_named(installed, monkeypatch, tmp_path):
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "none.json"))
    with pytest.raises(HoneError, match=r"(?s)no Vulkan device.*unset VK_ICD_FILENAMES"):
        ManiSkillConfig(backend="cpu").build()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mani_skill", None)
    with pytest.raises(HoneError, match=r'pip install "\.\[maniskill\]"'):
        ManiSkillConfig().build()


def test_a_missing_gpu_is_named(installed, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(HoneError, match=r"Set sim\.backend=cpu"):
        ManiSkillConfig(backend="gpu").build()


def test_kwargs_leave_our_settings_alone():
    with pytest.raises(HoneError, match=r"robot_uids.*sim\.robot"):
        ManiSkillConfig(kwargs={"robot_uids": "panda"})


def test_the_adapter_loads_without_maniskill():
    code = "import sys, sims.maniskill.driver; sys.exit('mani_skill' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("mode", ["pd_ee_delta_pose", "pd_joint_target_delta_pos"])
def test_it_conforms_on_a_gpu(installed, mode):
    """In a process of its own: PhysX takes to a GPU only before it has done anything else."""
    done = hone("check-sim", "sim=maniskill", "sim.backend=gpu", f"sim.control_mode={mode}")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.gpu
@pytest.mark.slow
def test_it_trains_on_a_gpu(installed, tmp_path):
    sim = ("sim.backend=gpu", "sim.num_envs=4")
    done = hone("train-sim", "experiment=maniskill", *sim, *TINY, f"out={tmp_path}")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["episodes"] == 4
