"""What a release wrote must open whole in every later one. Never write these samples again."""

import json
import shutil

import pytest

import vla
from algos.tracking.comparison_report import is_comparison
from tests.commands import ROOT, hone, metrics
from vla.data.start import Start
from vla.data.store import EpisodeStore
from vla.families import exported
from vla.families.pi.policy import Pi05Config

V1 = ROOT / "tests" / "stored" / "v1"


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
    settings = exported.read(V1 / "export")
    assert (settings["relative_to"], settings["cameras"]) == ("joints", {"base_0_rgb": "front"})
    assert set(settings) - {"cameras"} <= {*Pi05Config.of_robot, *Pi05Config.of_model}


@pytest.mark.slow
def test_a_version_1_run_resumes(tmp_path):
    shutil.copytree(V1 / "run", run := tmp_path / "run")
    done = hone("train-sim", f"experiment={run / 'config.yaml'}", f"out={run}")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["episodes"] == 18
    assert metrics(run)[:-1] == metrics(V1 / "run")
