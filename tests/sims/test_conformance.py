from dataclasses import replace

import pytest

from sims.conformance.suite import CHECKS, Suite, check
from sims.mujoco.env import MujocoConfig
from sims.tasks.pick_place import PickPlace
from sims.tasks.task import AXES
from tests.broken_sims import BROKEN, Benchmark, changing, small, with_action
from tests.conformance import conform
from tests.toys import PointConfig
from vla.errors import HoneError
from vla.spec import StateField

BENCHMARKS_ONLY = ["run_on", "official_starts"]


@pytest.fixture(scope="module")
def sim():
    with small().build(1) as env:
        yield env


@pytest.fixture(scope="module")
def blind():
    """Quicker, for mistakes that are not in the frames."""
    with small(cameras=()).build(1) as env:
        yield env


def test_mujoco_conforms(env):
    conform(env, may_skip=BENCHMARKS_ONLY)


def test_one_env_is_enough_for_all_but_a_partial_reset():
    with small(1).build(1) as env:
        assert conform(env, CHECKS).named("skipped") == ["partial_reset", *BENCHMARKS_ONLY]


def test_a_benchmarks_offers_are_checked(sim):
    assert check(Benchmark(sim), BENCHMARKS_ONLY).named("passed") == BENCHMARKS_ONLY


def test_what_cannot_apply_is_skipped_and_fails_unless_that_is_allowed():
    report = check(PointConfig(num_envs=3).build())
    lacking = ["axes", "gripper", "orientation", "mirroring", "run_on", "snapshots"]
    assert report.named("skipped") == [*lacking, "official_starts", "scenes"]
    report.require()
    with pytest.raises(AssertionError, match=r"skipped +gripper +It has no gripper"):
        report.require(may_skip=set(CHECKS) - {"gripper"})


@pytest.mark.parametrize("how", BROKEN)
def test_each_mistake_fails_its_own_check_and_no_other(sim, blind, how):
    wrap, names = BROKEN[how]
    report = check(wrap(sim if "frame" in how else blind))
    assert report.named("failed") == names.split(), str(report)
    with pytest.raises(AssertionError, match=r"Expected (?!no error).+, but "):
        report.require()


def test_every_check_can_fail():
    assert {name for _, names in BROKEN.values() for name in names.split()} == set(CHECKS)


def test_a_negated_turn_is_found():
    def negate(actions):
        return actions * actions.new_tensor([1, 1, 1, -1, -1, -1, 1])

    with MujocoConfig([PickPlace(axes=AXES)], num_envs=1, cameras=()).build(1) as env:
        assert Suite(env).run("axes").detail == "dx dy dz drx dry drz"
        assert "+drx to take" in Suite(changing(action=negate)(env)).run("axes").detail


def test_a_foreign_state_still_shows_the_gripper_and_the_images(sim):
    def foreign(wrap):
        env = wrap(sim)
        state = (StateField("eef", 7, "m"), StateField("finger_qpos", 1, "m"))
        env.spec = replace(env.spec, state=state)
        return check(env, ["axes", "gripper", "orientation", "mirroring"])

    assert foreign(changing()).named("passed") == ["gripper", "orientation", "mirroring"]
    assert foreign(with_action(gripper="high_closes")).named("failed") == ["gripper"]
    assert foreign(BROKEN["frames turned half round"][0]).named("failed") == ["orientation"]


def test_a_camera_that_sees_nothing_move_is_not_passed(sim):
    still = sim.observe().images["front"]
    result = Suite(changing(frame=lambda frames: still[: len(frames)])(sim)).run("orientation")
    assert (result.status, result.detail) == ("skipped", "Nothing moves clearly enough in front.")


def test_a_tolerance_allows_for_physics_that_does_not_repeat(sim):
    shaky = changing(action=lambda a: a + 1e-5 * a.new_empty(a.shape).uniform_(-1, 1))(sim)
    assert Suite(shaky).run("seeding").status == "failed"
    assert Suite(shaky, tolerance=3e-3).run("seeding").status == "passed"


def test_an_envs_own_error_fails_a_check_and_those_that_depend_on_it_are_skipped(sim):
    report = check(changing(outcome=lambda step: 1 / 0)(sim), ["shapes", "chunks"])
    assert "test_conformance.py, line" in report.results[0].detail
    assert "ZeroDivisionError" in report.results[0].detail
    assert str(report.results[1]).endswith("It depends on shapes, which failed.")


def test_unknown_names_get_suggestions(sim):
    with pytest.raises(HoneError, match="Did you mean 'seeding'"):
        check(sim, ["seedng"])
    with pytest.raises(HoneError, match="Did you mean 'red_cube_on_yellow_plate'"):
        check(sim, task="red_cube_on_yellow")
