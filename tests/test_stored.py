"""What a release wrote must open whole in every later one. Never write these samples again."""

import json
import shutil

import numpy as np
import pytest

import vla
from algos.off_policy.replay import ReplayBuffer
from algos.reports.comparison_page import is_comparison
from algos.twin.targets import HardLayouts
from scripts import cli
from sims.twin.env import TwinConfig
from sims.twin.lens import read_lens
from tests import interface
from tests.commands import ROOT, hone, metrics
from tests.episodes import SPEC, assert_same, made_up
from vla.critics.critic import Clip
from vla.critics.trained import Trained
from vla.data.formats.opening import open_dataset
from vla.data.start import Start
from vla.data.store import EpisodeStore
from vla.families.family import read_export
from vla.families.pi.policy import Pi05Config

V1 = ROOT / "tests" / "stored" / "v1"
V2 = V1.with_name("v2")


def test_version_1_episodes_open():
    (episode,) = EpisodeStore(V1 / "episodes")
    assert (len(episode), episode.success, episode.ending) == (15, True, "terminated")
    assert episode.start == Start("red_cube_on_yellow_plate", 2**61)
    assert episode.frames["front"].sum((0, 1, 2)).tolist() == [490818, 416255, 351469]


def test_a_version_1_checkpoint_acts_as_it_did():
    episode = EpisodeStore(V1 / "episodes")[0]
    images = {camera: frames[5] for camera, frames in episode.frames.items()}
    actions = vla.load(V1 / "run").act(images, episode.states[5], episode.instruction)
    assert actions[0] == pytest.approx([0.00160975, -0.00027212, -0.00270436, 0.480948], rel=1e-3)


def test_a_version_1_comparison_is_known_as_one():
    assert is_comparison(V1 / "comparison")


def test_a_version_1_exports_settings_open():
    settings = read_export(V1 / "export")
    assert (settings["relative_to"], settings["cameras"]) == ("joints", {"base_0_rgb": "front"})
    assert set(settings) - {"cameras"} <= {*Pi05Config.of_robot, *Pi05Config.of_model}


@pytest.mark.slow
def test_a_version_1_run_resumes(tmp_path):
    shutil.copytree(V1 / "run", run := tmp_path / "run")
    done = hone("train-sim", f"experiment={run / 'config.yaml'}", f"out={run}")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["episodes"] == 18
    assert metrics(run)[:-1] == metrics(V1 / "run")


@pytest.mark.parametrize("folder", [V1, V2], ids=["v1", "v2"])
def test_a_stored_reward_critic_scores_as_it_did(folder):
    frames = np.zeros((3, 16, 16, 3), np.uint8)
    frames[..., 0] = np.array([20, 120, 230])[:, None, None]
    (found,) = Trained(str(folder / "critic.safetensors")).build()(
        [Clip("light the red lamp", {"front": frames})]
    )
    assert [*found.progress, found.done[-1]] == pytest.approx(
        [-0.0, 0.3999, 0.9754, 0.9726], abs=1e-3
    )


@pytest.mark.parametrize("name", ["lerobot", "tables.hdf5"])
def test_a_version_1_export_opens_with_all_that_its_format_lacks(name):
    with open_dataset(V1 / name) as dataset:
        assert dataset.spec == SPEC
        assert_same(dataset.read(0), made_up(1, 3), lossy=True)


def test_version_2_episodes_open():
    (episode,) = EpisodeStore(V2 / "episodes")
    assert_same(episode, made_up(1, 3), lossy=True)


def test_a_version_2_run_resumes(tmp_path):
    shutil.copytree(V2 / "run", run := tmp_path / "run")
    assert cli.main(["train-sim", f"experiment={run / 'config.yaml'}", f"out={run}"]) == 0
    assert metrics(run)[:-1] == metrics(V2 / "run")
    assert metrics(run)[-1]["total_episodes"] == 48


def test_a_version_1_replay_buffer_opens():
    replay = ReplayBuffer(V1 / "practice" / "replay")
    assert [entry.demonstration for entry in replay.entries] == [True] * 2 + [False] * 3
    rows = replay.episode(0)
    assert (rows["reward"][-2], rows["guided"][0]) == (1, True)
    assert np.diff(rows["state"], axis=0) == pytest.approx(0.3 * rows["choice"][:-1], abs=1e-6)


@pytest.mark.slow
def test_a_version_1_off_policy_run_resumes(tmp_path):
    shutil.copytree(V1 / "practice", run := tmp_path / "run")
    assert cli.main(["train-sim", f"experiment={run / 'config.yaml'}", f"out={run}"]) == 0
    assert metrics(run)[:-2] == metrics(V1 / "practice")
    assert metrics(run)[-1]["updates"] == metrics(run)[-1]["total_env_steps"]


def test_a_version_1_calibration_gives_its_intrinsics():
    lens = read_lens(V1 / "calibration")
    assert (lens.width, lens.height, len(lens.distortion)) == (640, 480, 5)
    assert (lens.fx, lens.cy) == pytest.approx((610, 232), abs=3)


def test_a_version_1_twin_opens_and_runs():
    with TwinConfig(twin=str(V1 / "twin"), num_envs=1).build() as env:
        env.reset([Start("jar_on_coaster", 0)])
        assert env.observe().instructions == ["put the jar on the coaster"]
        assert env.reading.world.position[0, :, 2] == pytest.approx([0.022, 0.026, 0.006], abs=1e-3)


def test_version_1_starts_lay_out_their_twin():
    with TwinConfig(twin=str(V1 / "twin"), num_envs=1, cameras=()).build() as env:
        targets = HardLayouts(str(V1 / "starts.json"), env.tasks)
    (layout,) = (own for layouts in targets.layouts.values() for own in layouts)
    guide = targets.guide(layout)
    assert [own["name"] for own in guide] == ["block", "jar", "coaster"]
    assert all(len(own["outlines"]["front"]) > 3 for own in guide)


def test_no_public_name_argument_command_or_key_has_gone():
    now, promised = interface.today(), interface.promised()
    assert promised.keys() - now.keys() == set()
    assert {name: gone for name, words in promised.items() if (gone := words - now[name])} == {}
