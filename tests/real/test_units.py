"""LeRobot's two units for an SO arm: on the robot, in datasets, and between datasets."""

import json
import math
import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from algos.jobs.convert_dataset import ExportDatasetConfig, export_dataset
from algos.supervised.dataset_checks import require_compatible
from real.client.adapter import RobotAdapter
from real.jobs.train_config import robot_defaults
from tests.commands import ROOT
from tests.episodes import made_up
from tests.peers import lerobot_python
from tests.real.lerobot_devices import ros_variables
from tests.real.lerobot_units import (
    HIGH,
    LOW,
    UNSTATED,
    calibration,
    in_units,
    recorded,
    so101_units,
    ticks,
)
from tests.real.robots import robot
from vla.config import build, dump
from vla.data import joint_units
from vla.data.formats.opening import open_dataset
from vla.data.reading import Reading
from vla.errors import HoneError
from vla.families.lerobot.policy import LeRobotConfig
from vla.families.smolvla.policy import SmolVLAConfig
from vla.spec import Spec

NORMALISE = """
import json, sys
from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig
from pathlib import Path

folder, rows = Path(sys.argv[1]), json.loads(sys.argv[2])
found = []
for own in (True, False):
    config = SO101FollowerConfig(port="none", id="mine", calibration_dir=folder, use_degrees=own)
    bus = SO101Follower(config).bus
    found.append([[*bus._normalize(dict(enumerate(row, 1))).values()] for row in rows])
print(json.dumps(found))
"""
NOISE = np.random.default_rng(0).uniform(-0.01, 0.01, (40, 6))


def units_of(folder, **reading):
    with open_dataset(folder, Reading(**reading)) as dataset:
        return joint_units.units_of(dataset.spec.action)


def test_either_unit_reaches_the_recorded_angles(tmp_path):
    so101_units(tmp_path)


@pytest.mark.slow
@pytest.mark.long
def test_the_conversion_is_lerobots_own(tmp_path):
    arm = robot("so101", lerobot_units="range", calibration=calibration(tmp_path, "elbow_flex"))
    rows = [*ticks().tolist(), LOW.tolist(), HIGH.tolist(), (HIGH + 50).tolist()]
    command = [lerobot_python(), "-c", NORMALISE, tmp_path, json.dumps(rows)]
    degrees, shares = np.array(
        json.loads(subprocess.check_output(command, env=os.environ | ros_variables()))
    )
    body = RobotAdapter(arm)
    for angles, share in zip(np.radians(degrees[:, :5]), shares, strict=True):
        state = body.state({"joints": angles, "gripper": share[5] / 100})
        np.testing.assert_allclose(state, share, atol=1e-4)
    sent = np.array([body.to_robot(np.float32(share)) for share in shares[:-1]])
    np.testing.assert_allclose(sent[:, :5], np.radians(degrees[:-1, :5]), atol=1e-6)
    for units, found in (("degrees", degrees), ("range", shares)):
        assert units_of(recorded(tmp_path / units, found[:40])) == units


def test_a_simulated_arm_has_the_ranges_of_its_model():
    body = RobotAdapter(robot("so101", lerobot_units="range", simulated=True))
    ends = body.to_robot(np.float32([100, -100, 0, 150, 100, 50]))
    assert ends.tolist() == pytest.approx([1.91986, -1.74533, 0, 1.65806, 2.84121, 0.5])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "Give LeRobot's file as robot.calibration="),
        ("{", "cannot be read as LeRobot's"),
        ('{"shoulder_pan": {"id": 1}}', "cannot be read as LeRobot's"),
        ("{}", "no usable range for shoulder_pan"),
    ],
)
def test_a_range_needs_a_sound_calibration(tmp_path, text, words):
    (tmp_path / "c.json").write_text(text or "")
    with pytest.raises(HoneError, match=words):
        RobotAdapter(
            robot("so101", lerobot_units="range", calibration=text and str(tmp_path / "c.json"))
        )


@pytest.mark.parametrize("units", ["degrees", "range"])
@pytest.mark.parametrize("like", [None, UNSTATED])
def test_what_hone_records_and_exports_needs_no_key(tmp_path, units, like):
    arm = robot("so101", calibration=calibration(tmp_path), cameras={})
    body = RobotAdapter(replace(arm, lerobot_units=units), like)
    assert not (like and like.mismatches(body.spec))
    own = recorded(tmp_path / "own", in_units(ticks(), units) + NOISE, spec=body.spec)
    export_dataset(ExportDatasetConfig((str(own),), str(tmp_path / "exported")))
    with open_dataset(tmp_path / "exported") as dataset:
        spec = build(Spec, dump(dataset.spec, Spec))
    other = "range" if units == "degrees" else "degrees"
    for key in (None, other):
        again = RobotAdapter(replace(arm, lerobot_units=key), spec)
        assert not spec.mismatches(again.spec)
        action = np.full(6, 50, np.float32)
        assert again.to_robot(action).tolist() == body.to_robot(action).tolist()


def test_a_policy_in_radians_is_refused_whatever_the_key():
    action = replace(UNSTATED.action, low=(-2.0,) * 6, high=(2.0,) * 6)
    with pytest.raises(HoneError, match="radians"):
        RobotAdapter(robot("so101", lerobot_units="degrees"), replace(UNSTATED, action=action))


@pytest.mark.parametrize("config", [LeRobotConfig, SmolVLAConfig])
def test_a_published_policy_needs_the_key(tmp_path, config):
    with pytest.raises(HoneError, match=r"robot\.lerobot_units=range"):
        config(source=str(tmp_path)).build(RobotAdapter(robot("so101")).spec)
    with pytest.raises(HoneError, match=r"config\.json"):
        config(source=str(tmp_path)).build(
            RobotAdapter(robot("so101", lerobot_units="degrees")).spec
        )


def test_an_exported_policy_says_its_units(tmp_path):
    header = {"format": "hone-export", "version": 1, "policy": {"lerobot_units": "range"}}
    (tmp_path / "hone.json").write_text(json.dumps(header))
    with pytest.raises(HoneError, match="has its joints in -100 to 100"):
        SmolVLAConfig(source=str(tmp_path)).build(
            RobotAdapter(robot("so101", lerobot_units="degrees")).spec
        )


@pytest.mark.parametrize(
    "rows",
    [
        in_units(ticks(), "degrees") + NOISE,
        in_units(ticks(), "degrees").round(1),
        in_units(ticks(), "degrees") * math.pi / 180,
        np.linspace([-90] * 6, [90] * 6, 38),
        np.full((20, 6), 100.0),
    ],
)
def test_numbers_that_no_servo_reported_decide_nothing(tmp_path, rows):
    assert units_of(recorded(tmp_path / "a", rows)) is None
    assert units_of(tmp_path / "a", lerobot_units="range") == "range"


def test_a_published_sets_own_numbers_show_a_range():
    file = ROOT.parent / "shared/outside/lerobot_v30_so101_meta/meta/episodes/chunk-000"
    if not file.exists():
        pytest.skip("needs the published metadata")
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(file / "file-000.parquet")
    states, actions = (
        np.float32(
            [row for end in ("min", "max") for row in table[f"stats/{key}/{end}"].to_pylist()]
        )
        for key in ("observation.state", "action")
    )
    episode = replace(made_up(0, spec=UNSTATED), states=states, actions=actions)
    assert joint_units.infer_from_episode(episode, UNSTATED) == "range"


def test_the_two_kinds_never_mix(tmp_path):
    rows = {units: in_units(ticks(), units) for units in ("degrees", "range")}
    rows["unclear"] = rows["range"] + NOISE
    degrees, shares, unclear = (str(recorded(tmp_path / name, own)) for name, own in rows.items())
    with pytest.raises(HoneError, match="cannot be merged"):
        units_of((degrees, shares), same_units=True)
    twin = str(recorded(tmp_path / "twin", rows["degrees"] + NOISE))
    for pair in ((shares, unclear), (unclear, degrees), (unclear, twin)):
        with pytest.raises(HoneError, match=r"read\.lerobot_units"):
            units_of(pair)
    assert units_of((unclear, shares), lerobot_units="range") == "range"
    with pytest.raises(HoneError, match="Split it"):
        units_of(recorded(tmp_path / "both", rows["degrees"], rows["range"]))
    with pytest.raises(HoneError, match=r"Leave out read\.degrees"):
        units_of(shares, degrees=("*",))

    spec = RobotAdapter(robot("so101", cameras={})).spec
    for src, words in ((shares, r"robot\.lerobot_units=range"), (unclear, r"read\.lerobot_units")):
        with open_dataset(src) as dataset, pytest.raises(HoneError, match=words):
            require_compatible(dataset, spec)
    with open_dataset(degrees) as dataset:
        require_compatible(dataset, spec)


def test_the_robots_key_also_decides_for_its_demonstrations():
    data = {"src": "shown", "robot": {"lerobot_units": "range"}}
    assert robot_defaults(data)["read"] == {"lerobot_units": "range"}
