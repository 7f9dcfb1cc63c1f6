import json
from pathlib import Path

import cv2
import pytest

from sims.conformance.suite import CHECKS


def test_a_sound_simulator_gets_a_line_for_each_check_and_a_sheet(call):
    outcome = call("check-sim", "cluster.threads=1", "sheet=a folder/frames.png")
    *lines, last = outcome.out.splitlines()
    assert (outcome.status, json.loads(last)["failed"]) == (0, [])
    assert tuple(line.split()[1] for line in lines) == CHECKS
    assert "3 envs" in lines[0]
    blue, _, red = cv2.imread("a folder/frames.png")[150, 5]
    assert red > blue, "the table is brown"


def test_the_number_of_envs_may_be_chosen(call):
    assert "5 envs" in call("check-sim", "sim.num_envs=5", "checks=[shapes]").out


def test_a_users_broken_simulator_fails(call):
    own = ("sim._target_=tests.broken_sims.BrokenConfig", "checks=[orientation,mirroring]")
    outcome = call("check-sim", *own)
    summary = json.loads(outcome.out.splitlines()[-1])
    assert (outcome.status, summary["failed"]) == (1, ["mirroring"])
    assert "as in a mirror" in summary["checks"][1]["detail"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("checks=[griper]", "Did you mean 'gripper'"),
        ("checks=[]", "at least one"),
        ("task=blue_cube_on_white", "Did you mean 'blue_cube_on_white_plate'"),
        ("sheet=frames.txt", "must name a .png"),
        ("sheet=frames.png sim.cameras=[]", "no camera"),
        ("tolerance=-1", "0 or more"),
        ("sim=mujoko", "Did you mean 'mujoco'"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(call, words, message):
    assert message in call("check-sim", *words.split()).refusal
    assert not list(Path().iterdir())
