"""The Env contract, in the real simulator."""

from dataclasses import replace

import mujoco
import pytest
import torch
from torch.testing import assert_close

from algos.evaluation import held_out
from sims import rotations
from sims.mujoco.env import MujocoConfig
from sims.tasks.pick_place import CUBES, PickPlace
from sims.tasks.task import AXES
from vla.data.start import Start
from vla.errors import HoneError


@pytest.fixture
def fresh(env):
    env.reset(held_out(env.tasks, env.num_envs, 0))
    return env


def hold(env, action, steps=1):
    return env.step(torch.tensor(action).expand(env.num_envs, steps, -1))


def test_a_chunk_is_its_actions_one_by_one(fresh):
    actions = torch.rand(12, 5, 4) * 0.04 - torch.tensor([0.02, 0.02, 0.02, 0])
    whole = fresh.step(actions)
    fresh.reset(held_out(fresh.tasks, 12, 0))
    singly = [fresh.step(action) for action in actions.split(1, 1)]
    assert torch.equal(whole.state, torch.cat([step.state for step in singly], 1))


def test_an_env_freezes_at_its_time_limit_and_never_resets_itself(fresh):
    hold(fresh, [0.0, 0, 0, 1], 46)
    step = hold(fresh, [0.01, 0, 0, 1], 4)
    assert step.ran[0].tolist() == [True, True, False, False]
    assert step.truncated[0].tolist() == [False, True, False, False]
    assert not step.terminated.any()
    assert not step.executed[:, 2:].any()
    last = fresh.observe()
    assert torch.equal(last.state, step.state[:, 1])
    assert not hold(fresh, [0.04, 0, 0, 0], 3).ran.any()
    assert_close(fresh.observe().images, last.images, atol=0, rtol=0)


def test_a_masked_reset_leaves_the_others_alone(fresh):
    hold(fresh, [0.02, 0, -0.02, 0], 2)
    before, mask = fresh.observe(), torch.arange(12) == 4
    fresh.reset([Start(fresh.tasks[0].name, 5, instruction="other words")], mask)
    after = fresh.observe()
    assert torch.equal((before.state != after.state).any(1), mask)
    assert torch.equal(before.images["front"][~mask], after.images["front"][~mask])
    assert after.instructions[3:5] == [fresh.tasks[3].instruction, "other words"]


def test_a_start_may_give_its_layout(fresh):
    layout = tuple((0.4 + 0.05 * i, 0.3 - 0.15 * i, 0.02, 1, 0, 0, 0) for i in range(5))
    fresh.reset([Start(fresh.tasks[0].name, seed, layout=layout) for seed in range(12)])
    assert_close(fresh.reading.world.position, torch.tensor(layout)[:, :3].expand(12, -1, -1))


def test_what_was_executed_is_within_the_limits_and_the_workspace(fresh):
    step = hold(fresh, [9.0, 0, 9, 5], 14)
    assert_close(step.executed[0, 0], torch.tensor([0.04, 0, 0.04, 1]))
    assert step.executed[:, -1, 0].abs().max() < 0.005
    assert step.state[..., 0].max() < 0.73
    assert step.state[..., 2].max() < 0.33


@pytest.mark.parametrize("axis", range(6), ids=AXES)
def test_the_tool_follows_each_axis_and_no_other(axis):
    size = torch.tensor([0.02] * 3 + [0.1] * 3)
    with MujocoConfig([PickPlace(axes=AXES)], num_envs=1, cameras=()).build() as env:
        env.reset([Start(env.tasks[0].name, 0)])
        first = env.observe().state[0]
        last = hold(env, [*(size * torch.eye(6)[axis]).tolist(), 1.0], 4).state[0, -1]
    turn = rotations.to_rotvec(rotations.multiply(last[3:7], rotations.inverse(first[3:7])))
    moved = torch.cat([last[:3] - first[:3], turn])
    assert_close(moved / (4 * size), torch.eye(6)[axis], atol=0.15, rtol=0)  # It starts at rest.


def test_locked_axes_are_no_actions_and_stay_at_home(fresh):
    assert fresh.spec.action.names == ("dx", "dy", "dz", "gripper")
    state = hold(fresh, [0.02, 0.02, -0.005, 1], 8).state[:, -1]
    assert state[:, 4].abs().min() > 0.9995  # Half a turn about x: straight down.


def test_the_gripper_cannot_lift_what_its_friction_cannot_hold():
    """Two fingers at 20 N with a friction of 1.2 hold at most 48 N."""

    def peak_height(mass):
        task = PickPlace()
        task.props = tuple(replace(p, mass=mass) if p.mass else p for p in task.props)
        with MujocoConfig([task], num_envs=1, cameras=()).build() as env:
            env.reset([Start(task.name, 1)])
            heights = []
            while env.step(env.expert()[:, None]).ran:
                heights.append(env.reading.world.position[0, 0, 2].item())
            assert env.physics.model.eq_type.tolist() == [mujoco.mjtEq.mjEQ_JOINT]  # The fingers.
        return max(heights)

    assert peak_height(0.05) > 0.05
    assert peak_height(6.0) < 0.025


def test_an_action_that_is_not_finite_is_a_fault_of_that_env_alone(fresh):
    actions = torch.zeros(12, 2, 4)
    actions[3, 0, 1] = torch.nan
    step = fresh.step(actions)
    assert step.fault.nonzero().tolist() == step.truncated[:, 0].nonzero().tolist() == [[3]]
    assert step.state.isfinite().all()
    assert step.executed.isfinite().all()


@pytest.mark.parametrize("speed", [1e9, float("nan")])
def test_a_diverging_simulation_is_a_quiet_fault_that_a_reset_clears(
    fresh, speed, capfd, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    fresh.physics._batch.qvel[5, 0] = speed
    step = hold(fresh, [0.0, 0, 0, 1], 2)
    assert step.fault.nonzero().tolist() == [[5]]
    assert step.state.isfinite().all()
    assert fresh.privileged().isfinite().all()
    fresh.reset(held_out(fresh.tasks, 12, 0))
    assert not hold(fresh, [0.0, 0, 0, 1], 2).fault.any()
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_scene_labels_point_at_the_named_cube(env):
    scenes = env.scenes(held_out(env.tasks, 12, 0))
    for camera, images in scenes.images.items():
        hits = []
        for query, task in enumerate(env.tasks):
            pixels = scenes.pixels[camera][:, query, 0]
            inside = (pixels.abs() < 1).all(-1)
            column, row = ((pixels[inside] + 1) * 32).long().T
            seen = images[inside][torch.arange(len(row)), row, column].float()
            own = torch.tensor(CUBES[task.cube].color)
            hits += (torch.cosine_similarity(seen, own, dim=-1) > 0.98).tolist()
        assert sum(hits) > 0.75 * len(hits) > 15  # The hand hides some.
    cube = env.reading.world.position[:, 0]
    assert_close(scenes.state[:, :3] + scenes.offsets[:, 0, 0], cube)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda env: env.step(torch.zeros(12, 4)), r"shape \[12, chunk, 4\], got \[12, 4\]"),
        (lambda env: env.reset([Start("x", 0)]), "a start for each of 12 envs, got 1"),
        (lambda env: env.reset([Start("red_on_white_plate", 0)] * 12), "Did you mean"),
        (lambda env: env.reset([Start(env.tasks[0].name, 0, layout=((1,),))] * 12), "A layout"),
    ],
)
def test_misuse_is_explained(fresh, misuse, message):
    with pytest.raises(HoneError, match=message):
        misuse(fresh)


def test_no_starts_give_no_scenes(env):
    scenes = env.scenes([])
    assert len(scenes.offsets) == len(scenes.images["front"]) == 0
