from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos.evaluation import held_out
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from sims.draws import Draws
from sims.tasks.pick_place import CUBES, PLATES, PickPlace, suite
from sims.tasks.task import World, scatter
from vla.errors import HoneError

TASK = PickPlace("green", "white")


def world(cube=(0.5, 0.0, 0.03), velocity=(0.0,) * 6, touching=False, which=1):
    """The white plate is at (0.5, 0), and the yellow one at (0.5, 0.2)."""
    position = torch.tensor([[[0.4, -0.2, 0.02]] * 3 + [[0.5, 0.2, 0.005], [0.5, 0.0, 0.005]]])
    position[0, which] = torch.tensor(cube)
    return World(
        tuple(prop.name for prop in TASK.props),
        tool_position=torch.tensor([[0.5, 0.0, 0.03]]),
        tool_quaternion=torch.eye(4)[1:2],
        gripper_width=torch.tensor([0.08]),
        position=position,
        quaternion=torch.eye(4)[0].expand(1, 5, 4),
        velocity=torch.tensor(velocity).expand(1, 5, 6),
        touching=torch.full((1, 5), touching),
    )


def test_the_suite_is_each_cube_on_each_plate():
    assert {task.instruction for task in suite()} == {
        f"put the {cube} cube on the {plate} plate"
        for cube in ("red", "green", "blue")
        for plate in ("yellow", "white")
    }


@pytest.mark.parametrize(
    "flaw",
    [
        pytest.param({"touching": True}, id="not released"),
        pytest.param({"velocity": (0, 0, -0.05, 0, 0, 0.0)}, id="falling"),
        pytest.param({"velocity": (0, 0, 0, 0, 1.0, 0)}, id="tumbling"),
        pytest.param({"cube": (0.5, 0.0, 0.07)}, id="on another cube"),
        pytest.param({"cube": (0.55, 0.0, 0.03)}, id="over the rim"),
        pytest.param({"cube": (0.5, 0.2, 0.03)}, id="on the other plate"),
        pytest.param({"which": 0}, id="another cube"),
    ],
)
def test_success_needs_the_right_cube_released_and_at_rest_on_the_right_plate(flaw):
    assert TASK.success(world())
    assert not TASK.success(world(**flaw))


@given(st.lists(st.integers(0, 2**63), min_size=1, max_size=8))
def test_layouts_are_clear_and_depend_on_their_own_seed_alone(seeds):
    layouts = TASK.layout(Draws((seed,) for seed in seeds))
    assert torch.equal(layouts[-1], TASK.layout(Draws([(seeds[-1],)]))[0])
    places, (low, high) = layouts[..., :2], torch.tensor(TASK.region)
    assert ((low <= places) & (places <= high)).all()
    clearance = torch.tensor([prop.clearance for prop in TASK.props])
    needed = (clearance + clearance[:, None]).fill_diagonal_(0)
    assert (torch.cdist(places, places) >= needed - 1e-6).all()


def test_every_prop_lands_all_over_the_region():
    places = TASK.layout(Draws((seed,) for seed in range(500)))[..., :2]
    low, high = torch.tensor(TASK.region)
    assert (places.std(0) > 0.25 * (high - low)).all()  # A uniform spread has 0.29.


def test_props_that_cannot_fit_are_reported():
    props = [replace(prop, clearance=0.3) for prop in TASK.props]
    with pytest.raises(HoneError, match="5 props do not fit"):
        scatter(Draws([(0,)]), props, *TASK.region)


def test_every_paraphrase_names_its_own_two_colours_and_no_other():
    for task in suite():
        assert task.instruction in task.wordings()
        for sentence in task.wordings():
            named = {c for c in ("red", "green", "blue", "yellow", "white") if c in sentence}
            assert named == {task.cube, task.plate}


def test_the_scripted_expert_solves_the_suite(env):
    outcome = roll_out(env, ExpertActor(env), held_out(env.tasks, 120, 0)).outcome
    assert outcome["success"].float().mean() >= 0.97
    assert not outcome["fault"].any()
    assert torch.equal(outcome["success"], outcome["terminated"])
    assert torch.equal(outcome["success"].float(), outcome["rewards"].sum(1))


def test_a_subclass_of_pick_place_has_its_own_targets_and_its_own_success():
    class Swapped(PickPlace):
        def targets(self, world):
            return PickPlace("red", "white").targets(world)

    plain, props = PickPlace("red", "white"), PickPlace("red", "white").props
    position = torch.arange(len(props) * 3.0).reshape(1, -1, 3)
    seat = position[0, props.index(PLATES["white"]), :2].tolist()
    position[0, props.index(CUBES["red"])] = torch.tensor([*seat, 0.03])
    world = World(
        props=tuple(prop.name for prop in props),
        tool_position=torch.zeros(1, 3),
        tool_quaternion=torch.zeros(1, 4),
        gripper_width=torch.zeros(1),
        position=position,
        quaternion=torch.zeros(1, len(props), 4),
        velocity=torch.zeros(1, len(props), 6),
        touching=torch.zeros(1, len(props), dtype=torch.bool),
    )
    plain.success(world).fill_(False)
    assert plain.success(world)
    assert Swapped("red", "yellow").success(world)
    assert not PickPlace("red", "yellow").success(world)
