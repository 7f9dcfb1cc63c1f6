"""MuJoCo Warp against MuJoCo, and what a batch of worlds must never do to one of them."""

import copy
from dataclasses import fields, replace

import mujoco
import pytest
import torch
from torch.testing import assert_close

from algos.evaluation import held_out
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from sims.mujoco.env import MujocoConfig
from sims.tasks import suites
from sims.tasks.drawer import OpenDrawer
from sims.tasks.peg import InsertPeg
from sims.warp.env import WarpConfig
from tests.waits import WaitsError, no_waiting

pytestmark = [pytest.mark.slow, pytest.mark.long]
PILE = tuple((0.5 + 0.002 * i, 0.001 * i, 0.012, 1, 0, 0, 0) for i in range(5))
"""Every prop inside every other."""


def begin(env, seed=0):
    starts = held_out(env.tasks, env.num_envs, seed)
    env.reset(starts)
    return starts


def follow(env, steps):
    return [env.step(env.expert()[:, None]) for _ in range(steps)]


def everything(env):
    """[B, N]: all that is known of each world."""
    reading, data = env.physics.read(), env.physics.worlds
    parts = [getattr(reading.world, f.name) for f in fields(reading.world)[1:]]
    parts += [data.of_data(name) for name in ("qpos", "qvel", "qacc_warmstart", "cam_xpos")]
    return torch.cat([part.reshape(env.num_envs, -1).float() for part in parts], 1)


def only(env, *rows):
    return torch.tensor([row in rows for row in range(env.num_envs)], device=env.device)


def test_it_moves_as_mujoco_does_under_the_same_variation(varied, randomization):
    with MujocoConfig(num_envs=6, randomization=randomization).build() as twin:
        begin(varied), begin(twin)
        for _ in range(12):
            actions = twin.expert()[:, None]
            twin.step(actions), varied.step(actions.to(varied.device))
        ours, theirs = varied.reading.world, twin.reading.world
    assert theirs.touching.any()
    assert torch.equal(ours.touching.cpu(), theirs.touching)
    assert_close(ours.tool_position.cpu(), theirs.tool_position, atol=1e-3, rtol=0)
    assert_close(ours.position.cpu(), theirs.position, atol=3e-3, rtol=0)


def test_each_world_has_the_constants_that_mujoco_derives_from_its_masses(varied):
    begin(varied)
    model, worlds = copy.copy(varied.physics.model), varied.physics.worlds
    assert len(worlds.of_model("body_mass").sum(1).unique()) == 6
    assert len(worlds.of_model("geom_friction")[:, 0, 0].unique()) == 6
    for name in ("body_mass", "body_inertia"):
        getattr(model, name)[:] = worlds.of_model(name)[4].cpu().numpy()
    mujoco.mj_setConst(model, mujoco.MjData(model))
    for name in ("body_subtreemass", "body_invweight0", "dof_invweight0"):
        expected = torch.tensor(getattr(model, name)).float()
        assert_close(worlds.of_model(name)[4].cpu(), expected, rtol=1e-5, atol=0)


@pytest.mark.heavy  # A scene of its own to compile.
def test_the_expert_opens_the_drawer_and_inserts_the_peg(device):
    tasks = [OpenDrawer(), InsertPeg()]
    with WarpConfig(tasks, num_envs=4, cameras=(), device=device).build() as env:
        assert roll_out(env, ExpertActor(env), held_out(tasks, 4, 0)).outcome["success"].all()


def test_worlds_outside_the_mask_stay_exactly_as_they_were(varied):
    starts = begin(varied)
    follow(varied, 8)  # In motion, and some with a cube in the hand.
    before, mask = everything(varied), only(varied, 1, 4)
    varied.physics.advance(mask, varied.reading.joints + 0.02, varied.reading.world.gripper_width)
    assert torch.equal((everything(varied) != before).any(1), mask)
    varied.reset(starts[:2], mask)
    assert torch.equal(everything(varied)[~mask], before[~mask])


def test_an_episode_is_the_same_in_any_world_among_any_neighbours(varied):
    starts = begin(varied)
    follow(varied, 10)
    among_others = everything(varied)[2]
    begin(varied, seed=1)
    follow(varied, 3)
    varied.reset([replace(starts[0], layout=PILE), starts[2]], only(varied, 0, 5))
    follow(varied, 10)
    assert torch.equal(everything(varied)[5], among_others)


@pytest.mark.parametrize("speed", [1e9, float("nan")])
def test_a_world_that_diverges_is_a_quiet_fault_of_its_own(plain, speed, capfd):
    begin(plain)
    follow(plain, 2)
    calm = everything(plain)
    begin(plain)
    plain.physics.worlds.of_data("qvel")[3] = speed
    first, second = follow(plain, 2)
    assert torch.equal(first.fault, only(plain, 3))
    assert torch.equal(second.ran[:, 0], ~first.fault)
    assert first.state.isfinite().all()
    assert torch.equal(everything(plain)[~first.fault], calm[~first.fault])
    begin(plain)
    follow(plain, 2)
    assert torch.equal(everything(plain), calm)
    assert capfd.readouterr() == ("", "")


def test_too_many_contacts_are_a_fault_that_names_its_cure(device, capfd):
    with WarpConfig(num_envs=16, cameras=(), device=device, max_contacts=14).build() as env:
        starts = begin(env)
        assert not follow(env, 1)[0].fault.any()
        calm, piles = everything(env), [replace(start, layout=PILE) for start in starts]

        env.reset([piles[0], *starts[1:]])
        assert torch.equal(follow(env, 1)[0].fault, only(env, 0))
        assert torch.equal(everything(env)[1:], calm[1:])

        env.reset([*piles[1:], starts[-1]])  # These use up the pool, so the last loses contacts.
        assert follow(env, 1)[0].fault.all()
        env.reset(starts[-1:], only(env, 15))  # Once they have ended, they take none.
        assert not follow(env, 1)[0].fault.any()
        assert torch.equal(everything(env)[15], calm[15])
    out, err = capfd.readouterr()
    assert (out, err.count("raise sim.max_contacts")) == ("", 1)


def test_a_step_never_waits_for_the_device(varied):
    begin(varied)
    with no_waiting(varied.device):
        step = varied.step(varied.expert()[:, None].expand(-1, 2, -1))
        varied.privileged()
    assert step.ran.all()


def test_no_task_of_ours_waits_for_the_device():
    with MujocoConfig(suites.everything(), num_envs=2, cameras=()).build() as env:
        world = env.reading.world
    with no_waiting(env.device):
        results = [f(world) for t in env.tasks for f in (t.success, t.expert, t.targets)]
    assert {result.device for result in results} == {env.device}


@pytest.mark.parametrize(
    "offence",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: x.__setitem__(x > 0, x[0]),
        lambda x: x[[0, 1]],
        lambda x: x.new_tensor([1.0]),
        lambda x: x.tolist(),
        lambda x: torch.equal(x, x),
        lambda x: torch.linalg.solve(x, x),
        lambda x: x + torch.eye(2),
    ],
)
def test_the_check_for_waiting_can_fail(offence):
    square = torch.eye(2)
    with pytest.raises((WaitsError, RuntimeError)), no_waiting(square.device):
        offence(square)


@pytest.mark.gpu
def test_a_stream_of_the_callers_own_changes_nothing(plain):
    begin(plain)
    follow(plain, 6)
    expected, frames = everything(plain), plain.observe().images
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        begin(plain)
        follow(plain, 6)
        assert torch.equal(everything(plain), expected)
        assert_close(plain.observe().images, frames, atol=0, rtol=0)
