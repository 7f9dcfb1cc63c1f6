"""`sim=gym_hil` and `sim=ogbench`, each in its own Python."""

import json
import os
import subprocess

import pytest
import torch

from algos.evaluation import held_out
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from sims import interpreters
from sims.env import EnvConfig
from sims.mujoco import gl
from tests.commands import ROOT, needed
from tests.conformance import conform
from vla.config import build
from vla.data.start import Start
from vla.errors import HoneError
from vla.files import read_yaml

OFFICIAL = {
    "gym_hil": (
        "gym_hil:gym_hil/PandaPickCube-v0",
        {"random_block_position": True, "reset_delay_seconds": 0},
        "observation['environment_state']",
    ),
    "ogbench": ("ogbench:cube-single-singletask-task1-v0", {}, "info['privileged/block_0_pos']"),
}
"""The benchmark's own id for our first task, its arguments, and where it has the cube's place."""


def shipped(name, **settings):
    return build(EnvConfig, read_yaml(ROOT / "configs" / "sim" / f"{name}.yaml") | settings)


@pytest.fixture(scope="module", params=OFFICIAL)
def name(request):
    try:
        interpreters.install(request.param)
    except HoneError as error:
        needed(None, f"{request.param} in an environment of its own: {error}")
    return request.param


@pytest.mark.parametrize("sim", OFFICIAL)
def test_a_missing_set_up_comes_with_the_fix(sim, tmp_path, monkeypatch):
    monkeypatch.setenv("HONE_SIM_HOME", str(tmp_path))
    with pytest.raises(HoneError, match=f"hone setup-sim {sim}"):
        shipped(sim).build(1)


@pytest.mark.heavy
def test_it_conforms(name):
    with shipped(name, num_envs=2, max_steps=70).build(1) as env:
        conform(env, ["run_on", "snapshots", "official_starts", "scenes"])


@pytest.mark.heavy
def test_the_expert_succeeds_and_an_episode_is_the_benchmarks_own(name):
    with shipped(name, num_envs=1, cameras={}).build(1) as env:
        outcome = roll_out(env, ExpertActor(env), held_out(env.tasks, 5, 0)).outcome
        assert outcome["rewards"].sum(1).tolist() == [1] * 5
        outcome = roll_out(env, ExpertActor(env), [Start(env.tasks[0].name, 7)]).outcome
        cube, limit = env.privileged()[0, :3], env.max_steps
    actions = outcome["actions"][0, : outcome["length"][0]].tolist()
    id, kwargs, place = OFFICIAL[name]
    script = f"""if True:
        import gymnasium, numpy as np, os
        env = gymnasium.make({id!r}, **{kwargs})
        np.random.set_bit_generator(np.random.MT19937(7))
        env.reset(seed=7)
        ended = []
        for action in {actions}:
            observation, _, terminated, _, info = env.step(np.float32(action))
            ended.append(int(terminated))
        print([ended, env.spec.max_episode_steps, {place}.tolist()], flush=True)
        os._exit(0)
    """
    command = [interpreters.python(name), "-I", "-c", script]
    output = subprocess.check_output(command, env=os.environ | {"MUJOCO_GL": gl.backend()})
    ended, own_limit, own_cube = json.loads(output)
    assert (ended, own_limit) == ([0] * (len(actions) - 1) + [1], limit)
    torch.testing.assert_close(cube, torch.tensor(own_cube), atol=1e-3, rtol=0)
