"""Lift, push, stack, the drawer and the peg, alone and in one scene."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from algos.evaluation import held_out
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from sims import rotations
from sims.draws import Draws
from sims.mujoco.env import MujocoConfig
from sims.tasks import drawer, peg, push, suites
from sims.tasks.cubes import Lift, Stack
from sims.tasks.drawer import OpenDrawer
from sims.tasks.peg import InsertPeg
from sims.tasks.pick_place import PickPlace
from sims.tasks.push import Push
from sims.tasks.task import World
from vla.data.start import Start
from vla.errors import HoneError
from vla.observation import ABSENT

TASKS = [Lift(), Push(), Stack(), OpenDrawer(), InsertPeg()]
each = pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)


@pytest.fixture(scope="module")
def mixed():
    with MujocoConfig([PickPlace(), *TASKS], num_envs=24, image_size=96).build() as env:
        yield env


def world(task, places, speed=0.0, touching=False):
    """The task's first props at `places`, and the rest out of the way."""
    count = len(task.props)
    position = torch.tensor([[*places, *[(0.0, 1.0, 0.02)] * (count - len(places))]])
    return World(
        tuple(prop.name for prop in task.props),
        torch.tensor([[0.5, 0.0, 0.1]]),
        torch.eye(4)[1:2],
        torch.tensor([0.04]),
        position,
        torch.eye(4)[0].expand(1, count, 4),
        torch.tensor([speed, 0, 0, 0, 0, 0]).expand(1, count, 6),
        torch.full((1, count), touching),
    )


@each
def test_the_expert_solves_it_among_the_others(mixed, task):
    outcome = roll_out(mixed, ExpertActor(mixed), held_out([task], 40, 0)).outcome
    assert outcome["success"].float().mean() >= 0.95
    assert outcome["length"].min() > 5
    assert not outcome["fault"].any()


def test_nothing_succeeds_or_moves_by_itself(mixed):
    mixed.reset(held_out(mixed.tasks, 24, 0))
    before = mixed.reading.world.position
    step = mixed.step(torch.tensor([0.0] * 6 + [1]).expand(24, 10, -1))
    assert not step.success.any()
    assert_close(mixed.reading.world.position, before, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("task", "done", "flaws"),
    [
        (
            Lift("red"),
            {"places": [(0.5, 0, 0.13)], "touching": True},
            [{"touching": False}, {"places": [(0.5, 0, 0.11)]}],
        ),
        (
            Stack(),
            {"places": [(0.5, 0, 0.06), (0.51, 0, 0.02)]},
            [
                {"touching": True},
                {"speed": 0.05},
                {"places": [(0.5, 0, 0.06), (0.6, 0, 0.02)]},
                {"places": [(0.5, 0, 0.02), (0.5, 0, 0.06)]},
            ],
        ),
        (
            Push(),
            {"places": [(0.5, 0, 0.015), (0.52, 0, 0.0)]},
            [
                {"speed": 0.2},
                {"places": [(0.5, 0, 0.015), (0.54, 0, 0.0)]},
                {"places": [(0.5, 0, 0.045), (0.5, 0, 0.0)]},
            ],
        ),
        (
            OpenDrawer(),
            {"places": [(0.575, 0, 0.03), (0.4, 0, 0.003)]},
            [{"places": [(0.565, 0, 0.03), (0.4, 0, 0.003)]}],
        ),
        (
            InsertPeg(),
            {"places": [(0.5, 0, 0.047), (0.5, 0, 0.003)]},
            [
                {"places": [(0.5, 0, 0.055), (0.5, 0, 0.003)]},
                {"places": [(0.56, 0, 0.04), (0.5, 0, 0.003)]},
            ],
        ),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_near_miss_is_no_success(task, done, flaws):
    assert task.success(world(task, **done))
    assert not any(task.success(world(task, **done | flaw)) for flaw in flaws)


def test_the_peg_does_not_go_in_unless_the_hand_turns():
    task = InsertPeg(axes=("x", "y", "z"), max_steps=40)
    with MujocoConfig([task], num_envs=20, cameras=()).build() as env:
        assert (
            roll_out(env, ExpertActor(env), held_out([task], 20, 0)).outcome["success"].sum() <= 2
        )


@pytest.mark.parametrize(("miss", "falls_in"), [(0.0, True), (0.002, False)])
def test_the_hole_is_tight(miss, falls_in):
    layout = (
        (0.5 + miss, 0.1, 0.007 + peg.DEPTH + peg.LENGTH / 2, 1, 0, 0, 0),
        (0.5, 0.1, 0.003, 1, 0, 0, 0),
    )
    with MujocoConfig([InsertPeg()], num_envs=1, cameras=()).build() as env:
        env.reset([Start("insert_peg", 0, layout=layout)])
        assert env.step(torch.zeros(1, 2, 7)).success.any() == falls_in


def test_the_puck_is_wider_than_the_gripper_opens(mixed):
    assert mixed.physics.max_width < 2 * push.RADIUS


def test_a_drawer_is_placed_as_far_out_as_its_pose_says_and_no_further_than_it_goes(mixed):
    layout = OpenDrawer().layout(Draws([(3,)]))[0]
    ahead, index = rotations.axis(layout[1, 3:], 0), mixed.reading.world.index(drawer.DRAWER)
    for asked, got in ((0.04, 0.04), (0.5, 0.09), (-0.1, 0.0)):
        moved = layout.clone()
        moved[0, :3] += asked * ahead
        mixed.reset([Start("open_drawer", 0, layout=tuple(map(tuple, moved.tolist())))] * 24)
        assert_close(mixed.reading.world.position[0, index], layout[0, :3] + got * ahead)


@each
@given(seeds=st.lists(st.integers(0, 2**63), min_size=1, max_size=4))
def test_layouts_depend_on_their_own_seed_alone(task, seeds):
    together = task.layout(Draws((seed,) for seed in seeds))
    assert_close(together[-1], task.layout(Draws([(seeds[-1],)]))[0], atol=1e-6, rtol=0)


@pytest.mark.parametrize("task", suites.everything(), ids=lambda task: task.name)
def test_unseen_wordings_are_unseen(task):
    trained = {words for other in suites.everything() for words in other.wordings()}
    assert task.instruction in task.wordings()
    assert task.unseen_wordings()
    assert trained.isdisjoint(task.unseen_wordings())


def test_the_props_of_other_tasks_change_no_image(mixed):
    starts = held_out([PickPlace()], 24, 0)
    mixed.reset(starts)
    with MujocoConfig([PickPlace()], num_envs=24, image_size=96).build() as alone:
        alone.reset(starts)
        assert_close(mixed.observe().images, alone.observe().images, atol=0, rtol=0)


def test_scenes_say_which_skill_each_task_is_and_what_is_absent(mixed):
    scenes = mixed.scenes(held_out(mixed.tasks, 6, 0))
    assert scenes.skills.tolist() == list(range(6))
    there = (scenes.offsets.norm(dim=-1) < ABSENT).all(-1)
    assert there.diagonal().all()
    assert there[:, 4].tolist() == [False] * 4 + [True, False]  # The drawer.


def test_a_snapshot_goes_on_to_success_sooner(mixed):
    starts = held_out(mixed.tasks, 24, 0)
    whole = roll_out(mixed, ExpertActor(mixed), starts).outcome["length"]
    mixed.reset(starts)
    for _ in range(7):
        mixed.step(mixed.expert()[:, None])
    later = [replace(s, seed=1, snapshot=x) for s, x in zip(starts, mixed.snapshots(), strict=True)]
    outcome = roll_out(mixed, ExpertActor(mixed), later).outcome
    assert outcome["success"].all()
    assert (whole - outcome["length"]).float().mean() > 5


@pytest.mark.parametrize(
    ("start", "message"),
    [({"snapshot": (1.0, 2.0)}, "finite numbers"), ({"official": 0}, "no official starts")],
)
def test_starts_that_cannot_be_honoured_are_refused(mixed, start, message):
    with pytest.raises(HoneError, match=message):
        mixed.reset([Start("push_puck", 0, **start)] * 24)


def test_props_that_make_no_sense_are_refused():
    heavy, loose = Lift(), OpenDrawer()
    heavy.props = (replace(heavy.props[0], mass=9.0), *heavy.props[1:])
    loose.props = (drawer.DRAWER,)
    with pytest.raises(HoneError, match="Two different props are called 'red_cube'"):
        MujocoConfig([PickPlace(), heavy])
    with pytest.raises(HoneError, match="needs a prop 'cabinet'"):
        MujocoConfig([loose])
    with pytest.raises(HoneError, match="onto itself"):
        Stack("red", "red")
