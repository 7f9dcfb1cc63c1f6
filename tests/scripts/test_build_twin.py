"""From the stand-in's pictures to its twin, which is then held against the truth."""

import json
import shutil

import cv2
import numpy as np
import pytest
import trimesh

from algos.evaluation import held_out
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from scripts import cli
from sims.stand_in import capture, world
from sims.twin.description import read_twin
from sims.twin.env import TwinConfig

pytestmark = [pytest.mark.slow, pytest.mark.long]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    out = tmp_path_factory.mktemp("stand in") / "pictures"
    assert cli.main(["stand-in", f"out={out}", "seed=7"]) == 0
    return out


def refusal(*words):
    said = []
    assert cli.main(["build-twin", *words], said.append) == 2
    return said[0]


def test_the_twin_is_within_millimetres_and_takes_a_scanned_bowl(pictures, tmp_path):
    rim = [(0, 0), (55, 0), (75, 35), (69, 35), (52, 6), (0, 6)]
    trimesh.creation.revolve(rim, sections=12).export(pictures / "bowl.ply")
    text = (pictures / "scene.yaml").read_text()
    more = "  bowl: {at: [0.8, 0], scan: bowl.ply, fixed: true}\ntasks:\n  - goal: block in bowl\n"
    (scene := pictures / "mine.yaml").write_text(text.replace("tasks:\n", more))
    out = tmp_path / "<b>twin"
    assert cli.main(["build-twin", f"src={pictures}/phone", f"scene={scene}", f"out={out}"]) == 0

    twin, summary = read_twin(out), json.loads((out / "summary.json").read_text())
    for name, truth in world.CAMERAS.items():
        gap = np.linalg.inv(truth) @ twin.cameras[name].pose
        assert np.linalg.norm(gap[:3, 3]) < 0.005
        assert np.linalg.norm(cv2.Rodrigues(gap[:3, :3])[0]) < np.radians(1)
    for prop in world.PROPS:
        found, half = twin.objects[prop.name], np.array([prop.size[0], *prop.size[-2:]])
        assert found.size == pytest.approx(2 * half, abs=0.005)
        assert found.position == pytest.approx(capture.PLACES[prop.name][:2], abs=0.005)
        assert (found.outline == "round") == (prop.shape == "cylinder")
        assert summary["objects"][prop.name]["outline_mm"] < 3
    assert max(own["levels"] for own in summary["pictures"].values()) < 12
    assert "bowl.ply is taken to be in mm." in summary["notes"]
    page = (out / "report.html").read_text()
    assert "<b>" not in page
    assert page.count('class="over"') >= 22

    with TwinConfig(twin=str(out), num_envs=12, cameras=(), randomize=False).build() as env:
        won = roll_out(env, ExpertActor(env), held_out(env.tasks[:1], 12, 0)).outcome["success"]
        assert won.sum() >= 9
        assert (env.reading.world.position[won, 0, 2] < 0.04).all()  # Down in the hollow.


def test_images_from_one_side_are_refused_and_leave_nothing(pictures, tmp_path):
    (src := tmp_path / "few").mkdir()
    for file in sorted((pictures / "phone").iterdir())[4:13]:
        shutil.copy(file, src)
    (known := tmp_path / "lens.yaml").write_text(world.PHONE.lens.camera_info())
    said = refusal(f"src={src}", f"intrinsics={known}", f"out={tmp_path}/twin")
    assert "Go at least 210° round" in said
    assert sorted(file.name for file in tmp_path.iterdir()) == ["few", "lens.yaml"]


def test_a_mistake_in_the_scene_is_named_before_any_image_is_read(tmp_path):
    (scene := tmp_path / "scene.yaml").write_text("cameras:\n  top: {pictures: top}\n")
    assert "needs on_table" in refusal("src=none", f"scene={scene}", f"out={tmp_path}/twin")


def test_a_street_is_refused(outside, tmp_path):
    assert "No ChArUco board" in refusal(f"src={outside}/photos_lund", f"out={tmp_path}/twin")
