"""What the console's page says, and what its keys do."""

import pytest

from real.console.guidance import guide, no_effect_reason
from real.console.keyboard import Keyboard, legend
from real.safety.status import Status
from real.task import AWAITING_OPERATOR, OPERATOR_HAS_CONTROL
from tests.real.robots import device, robot

REST, FORWARD = [0] * 6, [1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("control", "phase", "doing", "title", "step"),
    [
        ("policy", "practice", "", "The policy has control", "Intervene"),
        ("policy", "teleoperation", "", "You have control", "Recording"),
        ("policy", "practice", "the arm is going home", "Moving", "going home"),
        ("nobody", "teleoperation", AWAITING_OPERATOR, "Armed, and holding", "Press Take over"),
        ("operator", "practice", OPERATOR_HAS_CONTROL, "You have control", "press Hand back"),
    ],
)
def test_it_says_who_has_control_and_what_to_do(control, phase, doing, title, step):
    run = {"phase": phase, "doing": doing}
    said = guide(Status(state="armed", control=control), run, device("keyboard"))
    assert (said.title, step in said.next, said.warning) == (title, True, "")


def test_advice_warnings_and_a_normal_finish():
    run, keys = {"phase": "evaluation", "doing": "waiting"}, device("keyboard")
    said = guide(Status(state="stopped", advice="Unlock the joints."), run, keys)
    assert (said.next, "fails the episode" in said.warning) == ("Unlock the joints.", True)
    assert guide(None, run, keys).mood == "alarm"
    assert guide(None, run | {"ended": True, "result": "all well"}, keys).title == "Finished"
    assert "Arm first" in no_effect_reason("take_over", Status())
    assert not no_effect_reason("take_over", Status(state="armed"))


def test_the_legend_has_only_keys_that_do_something():
    def keys(own):
        return {key["key"]: key["does"] for key in legend(own, device("keyboard"))}

    flat = keys(robot("sim", axes=("x", "y", "rz"), gripper=None))
    assert [*flat] == [*"WSADUO", "Space"]
    assert (flat["A"], flat["O"]) == ("left", "yaw right")
    joints = keys(robot("so101"))
    assert (joints["S"], "U" in joints, "C" in joints) == ("shoulder_pan -", False, True)


def test_one_window_drives():
    sent = []
    keyboard = Keyboard(lambda stick, down: sent.append(stick), lambda: True, 0.15)
    assert keyboard.press("a", REST, set(), 0, claim=False)
    assert not keyboard.press("b", FORWARD, set(), 1, claim=False)
    assert keyboard.press("b", REST, set(), 1, claim=True)
    assert not keyboard.press("a", FORWARD, set(), 2, claim=False)
    assert keyboard.press("a", REST, set(), 5, claim=False)
    assert sent == [REST] * 3


@pytest.mark.parametrize(("job", "seconds"), [(True, 15), (False, 0.6)])
def test_a_silent_page_is_bridged_only_while_the_job_waits(job, seconds):
    sent, now = [], 0
    keyboard = Keyboard(lambda stick, down: sent.append((now, stick, down)), lambda: job, 0.15)
    keyboard.press("a", FORWARD, {"hold", "close"}, now, claim=False)
    for tick in range(1000):
        keyboard.bridge(now := tick / 50)
    assert all(own[1:] == (REST, {"hold"}) for own in sent[1:])
    assert sent[-1][0] == pytest.approx(seconds, abs=0.05)
