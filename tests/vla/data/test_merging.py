"""Dimensions are matched by name, and units by size, among datasets and against a policy."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from algos.supervised.dataset_checks import require_compatible
from algos.supervised.dataset_split import DatasetSplit, split
from real.client.adapter import RobotAdapter
from real.robot import Robot
from tests.commands import ROOT
from tests.episodes import SPEC, made_up
from vla.config import build
from vla.data.alignment import align
from vla.data.formats.opening import open_dataset
from vla.data.reading import Reading
from vla.data.selection import held_out, hold_out
from vla.data.store import EpisodeStore
from vla.errors import HoneError
from vla.files import read_yaml
from vla.spec import ActionSpec, Spec, StateField

JOINTS = ("left_pan", "left_lift", "right_pan", "right_lift")
SWAPPED = JOINTS[2:] + JOINTS[:2]
VALUES = dict(zip(JOINTS, (0.5, 1.2, 1.5, 2.0), strict=True))


def spec_of(names, state=None, most=3.0, space="unknown"):
    size, unit = len(names), "unknown" if space == "unknown" else "rad"
    limits = (-most,) * size, (most,) * size
    action = ActionSpec(tuple(names), (unit,) * size, *limits, space, False, "base", "none")
    field = StateField("state", size, unit, tuple(names if state is None else state))
    return Spec((), (field,), action, 10.0)


@pytest.fixture
def recorded(tmp_path):
    numbers = count()

    def recorded(names=JOINTS, scale=1.0, **more):
        """Each joint stays at its own of `VALUES`."""
        spec = spec_of(names, most=3 * float(np.max(scale)), **more)
        rows = np.float32([[VALUES[name] for name in names]] * 6) * np.float32(scale)
        store = EpisodeStore.create(tmp_path / str(next(numbers)), spec)
        store.append(replace(made_up(0, spec=spec), states=rows, actions=rows[1:]))
        return store.folder

    return recorded


def assert_in_order(episode):
    for rows in (episode.states, episode.actions):
        assert rows[0] == pytest.approx([*VALUES.values()])


@pytest.mark.parametrize(
    ("found", "wanted", "order"),
    [
        ("b a", "a b", (1, 0)),
        ("joint_2 joint_1", "joint1 joint2", (1, 0)),
        ("main_elbow main_wrist", "wrist.pos elbow.pos", (1, 0)),
        ("kRightElbow kLeftElbow", "left_elbow right_elbow", (1, 0)),
        ("motor_0 motor_1", "pan lift", None),
        ("left_0 left_1", "right_0 right_1", "refused"),
        ("pan lift", "x y", "refused"),
        ("eef_pos.0 eef_pos.1", "joint_positions.0 joint_positions.1", "refused"),
        ("pan lift", "lift elbow", "refused"),
        ("pan.vel lift.vel", "pan lift", "refused"),
        ("motor_1 motor_0", "pan lift", "refused"),
    ],
)
def test_names_decide_the_order_or_it_is_refused(found, wanted, order):
    found, wanted = spec_of(found.split()), spec_of(wanted.split())
    if order == "refused":
        with pytest.raises(HoneError, match=r"read\.state_names="):
            align(found, wanted, "it")
    else:
        alignment = align(found, wanted, "it")
        assert (alignment.state, alignment.action) == (order, order)


def test_a_tools_steps_go_by_several_names():
    wanted = spec_of(["dx", "dy", "drz", "gripper"], (), space="end_effector")
    wanted = replace(wanted, action=replace(wanted.action, relative=True))
    assert align(spec_of(["x", "delta_y", "yaw", "gripper"], ()), wanted, "it").action is None


@pytest.mark.parametrize("space", ["unknown", "joint"])
def test_swapped_arms_are_put_in_order_in_a_merge_and_for_a_policy(recorded, space):
    first, second = recorded(space=space), recorded(SWAPPED, space=space)
    hold_out(second, ["000000.safetensors"])
    with open_dataset([first, second]) as both:
        assert (len(both), held_out(both), both.spec.state_names) == (2, {1}, JOINTS)
        assert_in_order(both.read(1))
    dataset, spec = open_dataset(second), spec_of(JOINTS, space=space)
    require_compatible(dataset, spec)
    assert_in_order(*DatasetSplit(((dataset, [0]),), spec))


def test_a_state_with_no_names_fits_unless_the_action_is_reordered(recorded):
    require_compatible(open_dataset(recorded()), spec_of(JOINTS, ()))
    with pytest.raises(HoneError, match=r"state of .* cannot be matched by name"):
        open_dataset([recorded(), recorded(SWAPPED, state=())])


def test_numbered_dimensions_are_not_merged_with_named_ones(recorded):
    other = EpisodeStore.create(recorded().with_name("other"), spec_of(["m0", "m1", "m2", "m3"]))
    other.append(made_up(0, spec=other.spec))
    with pytest.raises(HoneError, match="has other names"):
        open_dataset([recorded(), other.folder])


def test_names_can_be_given(recorded):
    dataset = open_dataset(recorded(), Reading(state_names=(*"dcba",), action_names=(*"dcba",)))
    [episode] = DatasetSplit(((dataset, [0]),), spec_of("abcd"))
    assert (
        episode.states[0].tolist()
        == episode.actions[0].tolist()
        == pytest.approx([2, 1.5, 1.2, 0.5])
    )
    with pytest.raises(HoneError, match="Give one for each"):
        open_dataset(recorded(), Reading(state_names=("a",)))


def test_a_robot_refuses_a_policy_whose_state_is_in_another_order():
    robot = build(Robot, read_yaml(ROOT / "configs/robot/so101.yaml"))
    names, robot = RobotAdapter(robot).spec.action.names, replace(robot, lerobot_units="degrees")
    for state, fits in ((names, True), ((), True), (names[::-1], False)):
        spec = replace(spec_of(names, state, 90.0), control_hz=robot.control_hz)
        assert (not spec.mismatches(RobotAdapter(robot, spec).spec)) == fits


@pytest.mark.parametrize("scale", [np.degrees(1), (1, 1, np.degrees(1), np.degrees(1))])
def test_degrees_never_join_radians_until_they_are_converted(recorded, scale):
    radians, degrees = recorded(), recorded(scale=scale)
    with pytest.raises(HoneError, match=r"57-fold.*read\.degrees="):
        open_dataset([radians, degrees])
    with pytest.raises(HoneError, match=r"units of .* read\.degrees="):
        require_compatible(open_dataset(degrees), spec_of(JOINTS, space="joint"))
    assert len(open_dataset([radians, degrees], Reading(same_units=True))) == 2
    converted = open_dataset(degrees, Reading(degrees=("right_*" if np.ndim(scale) else "*",)))
    require_compatible(converted, spec_of(JOINTS, space="joint"))
    assert_in_order(converted.read(0))


def test_a_joint_that_rests_in_one_dataset_is_no_other_unit(recorded):
    assert len(open_dataset([recorded(scale=60), recorded(scale=(0.5, 60, 40, 90))])) == 2


def test_an_episode_with_no_frames_is_never_the_one_held_out(tmp_path):
    store = EpisodeStore.create(tmp_path, SPEC)
    blind = replace(made_up(1), frames={}, frame_steps=np.arange(0))
    for episode in (made_up(0), blind, made_up(2)):
        store.append(episode)
    hold_out(tmp_path, ["000001.safetensors"])
    parts = split(open_dataset(tmp_path, Reading(skip_bad=True)), SPEC, None, 0)
    assert [len([*part]) for part in parts] == [1, 1]
