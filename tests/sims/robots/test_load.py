"""Anyone's URDF or MJCF as the arm: what is derived from it, and what is refused."""

import re
import shutil

import mujoco
import numpy as np
import pytest
import torch

from sims.initial_state import on_patch
from sims.mujoco.env import MujocoConfig
from sims.robots import shapes
from sims.robots.arm import PATCH, Arm
from sims.robots.load import load
from sims.tasks.pick_place import PickPlace
from tests.tiny_arm import NAMES, expert_success, write_package, write_scene
from vla.config import build, dump
from vla.errors import HoneError


@pytest.fixture
def urdf(tmp_path):
    return write_package(tmp_path / "tiny_description-main é")


@pytest.fixture
def scene(tmp_path):
    return {"file": str(write_scene(tmp_path)), "fingers": ["left", "right"], "base_yaw": -1.5708}


def loaded(file, **keys):
    """The Arm that results, its model, and its data at home."""
    robot = load(build(Arm, {"file": str(file), "fingers": ["left"]} | keys))
    model = robot.spec.compile()
    data = mujoco.MjData(model)
    data.qpos[: len(robot.arm.home)] = robot.arm.home
    mujoco.mj_forward(model, data)
    return robot.arm, model, data


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_all_but_one_finger_is_derived_from_a_urdf(urdf):
    arm, model, data = loaded(urdf)
    assert (arm.joints, arm.fingers, arm.hand) == (NAMES, ("left", "right"), "roll_link")
    assert arm.max_speed == (3,) * 6
    # Its two long links make 0.62 m, which is too little for the Panda's patch.
    assert np.ptp(arm.patch, 0) == pytest.approx([0.28, 0.44], abs=0.01)
    assert 0.5 < np.hypot(*arm.patch[1]) < 0.62
    assert [*arm.closed, *arm.opened] == pytest.approx([0, 0, 0.045, -0.045], abs=1e-4)
    assert arm.opening == pytest.approx(0.09, abs=1e-4)
    assert model.actuator_forcerange[:, 1] == pytest.approx([30] * 6 + [20] * 2, abs=0.1)
    assert model.body(arm.tool).pos == pytest.approx([0, 0, 0.09 - 0.009], abs=1e-4)
    tool = data.body(arm.tool)
    assert tool.xpos == pytest.approx([*np.mean(arm.patch, 0), 0.2], abs=1e-3)
    assert tool.xmat == pytest.approx(np.diag([1, -1, -1]).ravel(), abs=0.01)
    assert data.joint("elbow").xanchor[2] > 0.4


def test_the_expert_works_with_a_urdf(urdf):
    arm = Arm(file=str(urdf), fingers=("left",))
    with MujocoConfig(arm=arm, num_envs=12, cameras=()).build() as env:
        assert expert_success(env) == 1


def test_the_expert_works_with_an_mjcf_scene_on_a_moved_base(scene):
    arm = build(Arm, scene | {"base": [0.15, 0.1, 0.02], "patch": [[0.4, -0.1], [0.6, 0.3]]})
    with MujocoConfig(arm=arm, num_envs=12, cameras=()).build() as env:
        assert env.reading.anchors[0, 0].tolist() == pytest.approx([0.15, 0.1, 0.12])
        assert expert_success(env) == 1


def test_only_the_arm_is_taken_from_a_scene(scene):
    _, model, _ = loaded(**scene)
    assert (model.nlight, model.nkey, model.ntendon, model.njnt) == (0, 0, 0, 8)
    assert model.opt.gravity[2] == -9.81
    assert 0 not in model.geom_bodyid
    assert {model.camera(i).name for i in range(model.ncam)} == {"eye", "wrist"}
    assert [model.actuator(i).name for i in range(model.nu)] == [*NAMES, "left", "right"]


def test_a_setting_wins_over_the_files_servos_and_those_over_derived_ones(scene):
    model = loaded(**scene)[1]
    assert model.actuator_forcerange[:3, 1].tolist() == [25, 40, 20]
    assert model.actuator_biasprm[0, 1:3].tolist() == [-500, -12]
    assert model.actuator_gainprm[1:3, 0] == pytest.approx([1680, 840])  # 90,000 would chatter.
    arm, model, _ = loaded(**scene, torque=[9], kp=[3000], kv=[7], max_speed=[1], grip_force=5)
    assert model.actuator_forcerange[:, 1] == pytest.approx([9] * 6 + [5] * 2, abs=0.01)
    assert model.actuator_biasprm[:6, 1:3].tolist() == [[-3000, -7]] * 6
    assert arm.max_speed == (1,) * 6


def test_the_tool_is_a_site_or_a_body_with_an_offset_along_its_own_axes(urdf, scene):
    arm, model, _ = loaded(**scene, tool="pinch")
    assert model.body(arm.tool).pos == pytest.approx([0, 0, 0.07])
    arm, model, _ = loaded(urdf, tool="flange", tool_offset=[0.08, 0, 0])
    assert model.body(arm.tool).pos == pytest.approx([0, 0, 0.08], abs=1e-6)


def test_the_wrist_camera_is_the_files_or_looks_at_its_target(scene):
    assert loaded(**scene, camera={"name": "eye"})[1].camera("wrist").fovy == 70
    arm, model, data = loaded(**scene, camera={"position": [0.1, 0, -0.025], "fovy": 50})
    camera = data.camera("wrist")
    assert camera.xpos - data.body(arm.tool).xpos == pytest.approx([0.1, 0, 0.025], abs=1e-3)
    assert -camera.xmat[2::3] == pytest.approx([-(0.5**0.5), 0, -(0.5**0.5)], abs=0.01)
    assert camera.xmat[1] > 0.7  # What lies ahead is at the top of the picture.
    assert model.camera("wrist").fovy == 50


def test_full_meshes_are_drawn_on_request_and_never_collide(urdf):
    for meshes, pieces in (("hulls", 4), ("full", 1)):
        model = loaded(urdf, meshes=meshes)[1]
        own = model.geom_bodyid == model.body("left_finger").id
        assert model.geom_contype[own].tolist() == [0] * pieces + [2] * 8


def test_the_opening_can_be_narrowed_or_given_by_the_joints(urdf):
    assert loaded(urdf, opening=0.06)[0].opened == pytest.approx((0.03, -0.03), abs=1e-4)
    assert loaded(urdf, opened=[0.02])[0].opening == pytest.approx(0.04, abs=1e-4)


@pytest.mark.parametrize("how", ["packages", "AMENT_PREFIX_PATH", "relative", "file"])
def test_meshes_are_found(urdf, tmp_path, monkeypatch, how):
    package = tmp_path / "ros" / "share" / "tiny_description"
    shutil.move(urdf.parents[1] / "meshes", package / "meshes")
    with pytest.raises(HoneError, match=r"finger\.stl.*sim\.arm\.packages\.tiny_description="):
        loaded(urdf)
    monkeypatch.setenv(how, str(tmp_path / "ros"))
    paths = {"relative": "../../ros/share/tiny_description", "file": package.as_uri()}
    if how in paths:
        edit(urdf, "package://tiny_description", paths[how])
    given = {"tiny_description": str(package)} if how == "packages" else {}
    assert loaded(urdf, packages=given)[0].opening == pytest.approx(0.09, abs=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fingers": ["lef"]}, "no joint 'lef'. Did you mean 'left'? It has waist, shoulder,"),
        ({"fingers": ["elbow"]}, "needs 5 joints or more"),
        ({"fingers": ["roll"]}, "do not point along the axis of its last joint"),
        ({"pointing": [0, 1, 0]}, "do not part two fingertips"),
        ({"fingers": ["left", "left"]}, "none twice"),
        ({"hand": "flange"}, "'left' of tiny.urdf is not on the hand"),
        ({"joints": list(reversed(NAMES))}, "and in that order"),
        ({"tool": "tcp"}, "no body or site 'tcp'. Choose from: 'base', 'waist_link'"),
        ({"tool": "left_finger"}, "not fixed to the hand"),
        ({"tool_offset": [0, 0, 0.1]}, "needs sim.arm.tool"),
        ({"home": [0, 1]}, "an angle for each of ['waist',"),
        ({"home": [0, 30, 90, 0, 60, 0]}, "'shoulder' at 30.0, outside its -2.000 to 2.000 rad"),
        ({"home": [0] * 6}, "At home the tool is at"),
        ({"torque": [1, 2]}, "one number, or one for each"),
        ({"opening": 0.2}, "open by only 0.090 m"),
        ({"closed": [0.04], "opened": [0.0]}, "Check sim.arm.opening, fingers, closed and opened"),
        ({"patch": [[0.3, -0.2], [0.9, 0.2]]}, "cannot point down at (0.9, -0.2)"),
        ({"patch": [[0.5, 0.2], [0.3, -0.2]]}, "least x"),
        ({"base": [0, 0, 2]}, "cannot point its fingers down"),
        ({"camera": {"name": "eye"}}, "carries no camera 'eye'"),
        ({"mjcf": "other.xml"}, "either mjcf or file"),
    ],
)
def test_a_wrong_setting_is_named(urdf, keys, message):
    with pytest.raises(HoneError, match=re.escape(message)):
        loaded(urdf, **keys)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('<mimic joint="left" multiplier="-1"/>', "", "couples ['right'] to the fingers"),
        ('effort="30"', 'effort="0"', "no torque limit for 'waist'. Give sim.arm.torque"),
        ('"waist" type="revolute"', '"waist" type="prismatic"', "must be hinges"),
        ("finger.stl", "finger.dae", "Convert that mesh to STL or OBJ"),
        ('"tiny">', '"tiny" xmlns:xacro="http://ros.org/wiki/xacro"><xacro:a/>', "xacro template"),
        ('<child link="flange"/>', '<child link="gone"/>', "MuJoCo cannot load"),
        ("</robot>", "", "not an MJCF or URDF file"),
        ("robot", "sdf", "holds <sdf>"),
    ],
)
def test_a_fault_in_the_file_is_named(urdf, old, new, message):
    edit(urdf, old, new)
    with pytest.raises(HoneError, match=re.escape(message)):
        loaded(urdf)


def test_a_missing_file_or_a_mesh_that_was_never_downloaded_is_named(urdf):
    with pytest.raises(HoneError, match=r"Cannot read gone\.urdf"):
        loaded("gone.urdf")
    (urdf.parents[1] / "meshes" / "finger.stl").write_text("version 1\noid sha256:0\nsize 9\n")
    with pytest.raises(HoneError, match="git lfs pull"):
        loaded(urdf)


def test_a_model_written_for_hone_is_used_as_it_is(urdf):
    assert load(Arm()).spec.to_xml() == mujoco.MjSpec.from_file(str(Arm().path)).to_xml()
    with pytest.raises(HoneError, match="torque has no effect on mjcf"):
        Arm(torque=(3.0,))
    with pytest.raises(HoneError, match=r"Give sim\.arm\.file="):
        load(Arm(mjcf=str(urdf)))


def test_a_joint_without_its_own_actuator_is_named(tmp_path):
    edit(shutil.copy(Arm().path, tmp_path / "arm.xml"), 'position name="joint3"', "position")
    with pytest.raises(HoneError, match=r"sim\.arm\.joints: .* no actuator 'joint3'"):
        load(Arm(mjcf=str(tmp_path / "arm.xml")))


def test_the_pandas_values_are_derived_anew_for_a_file_and_come_out_the_same():
    given = build(Arm, dump(Arm(), Arm) | {"file": "panda.xml"})  # As the command line gives it.
    assert (given.home, build(Arm, dump(given, Arm))) == ((), given)
    arm, panda = load(given).arm, Arm()
    assert (arm.joints, arm.fingers, arm.patch) == (panda.joints, panda.fingers, PATCH)
    box = [*panda.reach_low, *panda.reach_high]
    assert [*arm.reach_low, *arm.reach_high] == pytest.approx(box, abs=1e-3)
    assert arm.home == pytest.approx(panda.home, abs=0.2)


def test_a_region_follows_the_patch_unless_it_was_chosen_for_it():
    task, patch = PickPlace(), ((0.1, -0.1), (0.2, 0.3))
    assert on_patch(task, patch).region == patch
    assert task.region == PATCH
    task.region = ((0.5, 0.0), (0.64, 0.22))
    moved = torch.tensor(on_patch(task, patch).region)
    torch.testing.assert_close(moved, torch.tensor([[0.15, 0.1], [0.2, 0.3]]))
    task.region = ((0.12, 0.0), (0.18, 0.1))
    assert on_patch(task, patch) is task


def test_slices_of_a_pyramid_have_its_sections():
    corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0], [0, 0, 4.0]])
    faces = np.array([[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4], [0, 2, 1], [0, 3, 2]])
    hulls = [shapes.hull(slab, 5) for slab in shapes.slices(corners, faces, np.eye(3)[2], 4)]
    assert [hull.max(0).tolist() for hull in hulls] == [[1 - i / 4] * 2 + [i + 1] for i in range(4)]
    assert shapes.hull(corners[:4], 5) is None
