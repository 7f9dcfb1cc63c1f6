"""The tabletop in Genesis. With an empty kernel cache, the first test compiles for minutes."""

import importlib.util
import json
import logging
import os
import random
import sys
from dataclasses import fields, replace

import numpy as np
import pytest
import torch

from sims.draws import Draws
from sims.genesis import runtime
from sims.genesis.env import GenesisConfig
from sims.mujoco import gl
from sims.mujoco.env import MujocoConfig
from sims.tasks import suites
from sims.tasks.cubes import Lift
from sims.tasks.peg import SIDE, InsertPeg
from sims.tasks.pick_place import CUBES
from sims.tasks.push import PUCK, Push
from sims.variation import Randomization, draw_variation
from tests.commands import TINY, hone, metrics, needed
from tests.conformance import conform
from vla.data.start import Start
from vla.errors import HoneError

pytestmark = pytest.mark.heavy

NOT_OFFERED = ["run_on", "official_starts"]
VARIED = Randomization(mass=3, friction=1.5, camera_move=0.03, camera_turn=0.05)


def process_state():
    return {
        "torch": (torch.get_default_dtype(), torch.get_default_device(), torch.get_num_threads()),
        "chance": (random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist()),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "sys": (sys.excepthook, sys.stdout, sys.stderr, list(sys.path)),
        "variables": dict(os.environ),
    }


@pytest.fixture(scope="module", autouse=True)
def first_build():
    """The process before and after Genesis is imported and its first scene is built."""
    needed(importlib.util.find_spec("genesis"), 'the extra "genesis"')
    gl.open_context(1).free()  # Hone's own renderer sets variables too.
    before = process_state()
    build(num_envs=2).close()
    return before, process_state()


@pytest.fixture(scope="module")
def every_task():
    with build(tasks=suites.everything(), num_envs=11, randomization=VARIED) as env:
        yield env


def build(**settings):
    return GenesisConfig(device="cpu", **settings).build()


def starts(env, first=0):
    names = [task.name for task in env.tasks]
    return [Start(names[i % len(names)], i) for i in range(first, first + env.num_envs)]


def truth(env):
    """[B, N]: all that is known of each env."""
    world = env.reading.world
    parts = [getattr(world, f.name) for f in fields(world)[1:]] + [env.reading.joints]
    return torch.cat([part.reshape(env.num_envs, -1).float() for part in parts], 1)


def finish(env):
    """Let the expert play to the end. Returns bool [B]: it succeeded."""
    won = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
    while (step := env.step(env.expert()[:, None])).ran.any():
        won |= step.success[:, 0]
    return won


def test_the_process_is_left_as_it_was(first_build):
    before, after = first_build
    assert before == after


def test_a_second_device_is_refused():
    with pytest.raises(HoneError, match="already runs on cpu"):
        runtime.start(torch.device("cuda"))


@pytest.mark.parametrize(
    "settings",
    [
        {"renderer": "genesis"},
        {"randomization": replace(VARIED, light_turn=0.3, color=0.1, texture=0.5, latency=0.05)},
    ],
    ids=["own_cameras", "randomized"],
)
def test_it_conforms(settings):
    with build(num_envs=3, **settings) as env:
        conform(env, NOT_OFFERED, tolerance=0.0)


def test_the_expert_solves_the_default_suite():
    with build(num_envs=60, cameras=()) as env:
        env.reset(starts(env))
        assert finish(env).float().mean() >= 0.95


def test_the_expert_solves_every_task(every_task):
    env, won = every_task, []
    for batch in range(3):
        env.reset(starts(env, batch * env.num_envs))
        won.append(finish(env))
    assert (torch.stack(won).sum(0) >= 2).all()


def test_fingers_do_not_sink_through_a_thin_peg():
    with build(tasks=[InsertPeg()], num_envs=4, cameras=()) as env:
        env.reset([Start("insert_peg", seed) for seed in (52, 68, 86, 110)])
        for _ in range(12):
            env.step(env.expert()[:, None])
            assert (env.reading.world.gripper_width > SIDE / 2).all()


def test_the_arm_moves_as_it_does_in_mujoco():
    settings = {"tasks": suites.everything(), "num_envs": 11}
    with build(**settings) as ours, MujocoConfig(**settings).build() as theirs:
        actions = 0.04 * torch.randn(11, 4, 7).sign()  # The servos reach their torque limits.
        actions[..., 2], actions[..., 6] = 0.02, 0.5
        for env in (ours, theirs):
            env.reset(starts(env))
            env.step(actions)
        torch.testing.assert_close(truth(ours), truth(theirs), atol=3e-3, rtol=0)
        for name in ("joints", "anchors", "axes"):
            pair = [getattr(env.reading, name) for env in (ours, theirs)]
            torch.testing.assert_close(*pair, atol=1e-4, rtol=0)


def test_an_episode_depends_on_its_start_alone(every_task):
    env, chosen = every_task, starts(every_task)
    env.reset(chosen)
    finish(env)
    first = truth(env)
    env.reset(starts(env, 100))
    for _ in range(9):  # Into the middle of other grasps.
        env.step(env.expert()[:, None])
    env.reset(chosen[::-1])
    finish(env)
    assert torch.equal(truth(env).flip(0), first)
    with build(tasks=env.tasks, num_envs=2, randomization=VARIED) as pair:
        pair.reset(chosen[-2:])
        finish(pair)
        assert torch.equal(truth(pair), first[-2:])


def test_a_pause_in_mid_grasp_changes_nothing(every_task):
    env, ends = every_task, []
    for pause in (False, True):
        env.reset(starts(env))
        for _ in range(9):
            env.step(env.expert()[:, None])
        assert env.reading.world.touching.any()
        if pause:
            nobody = torch.zeros(env.num_envs, dtype=torch.bool)
            env.physics.advance(nobody, env.reading.joints + 0.1, torch.zeros(env.num_envs))
        finish(env)
        ends.append(truth(env))
    assert torch.equal(*ends)


@pytest.mark.parametrize("speed", [1e6, 1e30, torch.nan])
def test_a_diverged_env_is_a_fault_of_its_own(every_task, speed):
    env = every_task
    env.reset(starts(env))
    began = truth(env)
    finish(env)
    sound = truth(env)

    env.reset(starts(env))
    env.physics._data.qvel[1, :7] = speed
    assert env.step(env.expert()[:, None]).fault.nonzero().tolist() == [[1]]
    finish(env)
    assert torch.equal(truth(env), torch.cat([sound[:1], began[1:2], sound[2:]]))

    env.reset(starts(env))
    finish(env)
    assert torch.equal(truth(env), sound)


def test_a_heavy_or_slippery_cube_cannot_be_lifted():
    with build(tasks=[Lift()], num_envs=3, randomization=VARIED) as env:
        env.reset([Start(env.tasks[0].name, 0)] * 3)
        props = len(env.reading.world.props)
        nominal = draw_variation(Randomization(), None, Draws([(0,)] * 3), props, cameras=2)
        mass = torch.tensor([1.0, 300.0, 1.0]).log()[:, None].expand(-1, props)
        friction = torch.tensor([1.0, 1.0, 0.005]).log()
        env.physics.vary(torch.arange(3), replace(nominal, mass=mass, friction=friction))
        assert finish(env).tolist() == [True, False, False]


def test_a_prop_slides_by_its_own_friction():
    with build(tasks=[Push()], num_envs=1) as env:
        env.reset(starts(env))
        hold = torch.tensor([[[0.0, 0.0, 0.0, 1.0]]])
        env.step(hold.expand(-1, 3, -1))
        env.physics._data.qvel[0, env.physics.model.joint(PUCK.name).dofadr[0]] = 0.5
        env.step(hold)
        speed = env.reading.world.velocity[0, env.reading.world.index(PUCK), 0]
        assert speed == pytest.approx(0.5 - PUCK.friction * 9.81 * 0.1, abs=0.03)


@pytest.mark.parametrize("renderer", ["mujoco", "genesis"])
def test_things_are_drawn_where_they_are_projected(renderer):
    with build(num_envs=6, image_size=96, renderer=renderer, randomization=VARIED) as env:
        env.reset(starts(env))
        world, frames = env.reading.world, env.observe().images
        cubes = world.position[:, [world.index(cube) for cube in CUBES.values()]]
        for camera, places in env.physics.project(cubes).items():
            rows, channels = (places.abs() < 0.95).all(-1).nonzero().T  # Red, green and blue.
            right, down = (48 * (places[rows, channels] + 1)).long().T
            colors = frames[camera][rows, down, right].float()
            others, own = colors.sort(-1).values[:, 1], colors[range(len(rows)), channels]
            assert len(rows) >= 6
            assert (own > 1.5 * others).float().mean() > 0.85  # A few are hidden.


@pytest.mark.slow
def test_train_sim_completes_updates(tmp_path):
    less = ("algo.iterations=2", "imitation.steps=20", "grounding.steps=10", "cluster.threads=1")
    given = {word.split("=")[0]: word for word in (*TINY, *less, "sim.device=cpu")}
    done = hone("train-sim", "sim=genesis", *given.values(), f"out={tmp_path}/run")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["episodes"] == 24
    last = metrics(tmp_path / "run")[-1]
    assert (last["used"], last["faults"]) == (12, 0)
    assert last["kl"] > 0


@pytest.mark.gpu
@pytest.mark.parametrize("renderer", ["mujoco", "genesis"])
def test_it_conforms_on_a_gpu(renderer, tmp_path):
    """In a process of its own, since this one's Genesis is on the CPU."""
    settings = ("sim.device=cuda", f"sim.renderer={renderer}", "sim.randomization.mass=2")
    done = hone("check-sim", "sim=genesis", *settings, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
