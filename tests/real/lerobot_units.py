"""An SO-101's calibration, and data as LeRobot records it in either of its units."""

import json
import math
from dataclasses import replace

import numpy as np

from real.client.adapter import RobotAdapter
from tests.episodes import made_up
from tests.real.robots import robot
from vla.data.formats.opening import open_dataset
from vla.data.store import EpisodeStore
from vla.errors import HoneError
from vla.spec import ActionSpec, Spec, StateField

ENDS = {
    "shoulder_pan": (758, 3292),
    "shoulder_lift": (612, 3001),
    "elbow_flex": (903, 3110),
    "wrist_flex": (850, 3191),
    "wrist_roll": (0, 4095),
    "gripper": (2040, 3500),
}
LOW, HIGH = np.array([*ENDS.values()]).T
NAMES = tuple(f"{name}.pos" for name in ENDS)
UNSTATED = Spec(
    (),
    (StateField("state", 6, "unknown", NAMES),),
    ActionSpec(
        NAMES, ("unknown",) * 6, (-90.0,) * 6, (90.0,) * 6, "unknown", False, "unknown", "none"
    ),
    30.0,
)


def calibration(folder, reversed_joint=None):
    motors = {
        name: {"id": number, "drive_mode": int(name == reversed_joint), "homing_offset": 7}
        | {"range_min": low, "range_max": high}
        for number, (name, (low, high)) in enumerate(ENDS.items(), 1)
    }
    (file := folder / "mine.json").write_text(json.dumps(motors))
    return str(file)


def ticks(seed=0, count=40):
    """Within 90 of 0 in either unit, so that no size tells them apart."""
    return (LOW + HIGH) // 2 + np.random.default_rng(seed).integers(-700, 700, (count, 6))


def in_units(ticks, units):
    share = (ticks - LOW) / (HIGH - LOW)
    arm = share * 200 - 100 if units == "range" else (ticks - (LOW + HIGH) / 2) * 360 / 4095
    return np.column_stack([arm[:, :5], 100 * share[:, 5]])


def recorded(folder, *episodes, spec=UNSTATED):
    """A dataset with an episode for each array of rows."""
    store = EpisodeStore.create(folder, spec)
    for rows in map(np.float32, episodes):
        store.append(replace(made_up(0, len(rows) - 1, spec), states=rows, actions=rows[1:]))
    return store.folder


def so101_units(folder):
    """Asserts that data in either unit moves the arm to the recorded angles, and that a policy
    which does not say its units gets no arm."""
    arm, path = robot("so101", calibration=calibration(folder)), ticks()
    for units in ("degrees", "range"):
        rows = in_units(path, units)
        with open_dataset(recorded(folder / units, rows)) as dataset:
            sent = RobotAdapter(arm, dataset.spec).to_robot(np.float32(rows[0]))[:5]
        error = abs(sent - (path[0] - (LOW + HIGH) / 2)[:5] * math.tau / 4095).max()
        assert error < 1e-5, f"data in {units} moved a joint {math.degrees(error):.0f}° amiss"
    try:
        RobotAdapter(arm, UNSTATED)
    except HoneError as refusal:
        said = str(refusal)
    else:
        said = ""
    assert "robot.lerobot_units" in said, "a policy with no units was taken to be in degrees"
