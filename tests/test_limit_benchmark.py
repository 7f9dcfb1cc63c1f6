"""benchmarks/limit.py times the work that real iterations did."""

import importlib

import pytest
import torch

from sims.mujoco.env import MujocoConfig
from sims.mujoco.physics import MujocoPhysics
from sims.mujoco.render import SceneRenderer
from sims.scene import Scene
from tests.commands import ROOT
from vla import checkpoint
from vla.modular import ModularConfig


@pytest.fixture
def parts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("_parts")


def test_a_replay_has_the_steps_and_the_frames_of_its_recording(parts, env, tmp_path):
    checkpoint.save(ModularConfig().build(env.spec).eval(), file := tmp_path / "new.safetensors")
    sim = MujocoConfig(num_envs=4)
    work = parts.record(file, 1, sim, episodes=6)
    log = work.iterations[-1]

    with sim.build(1) as fresh:
        steps = [step for move in log.moves if (step := move(fresh))]
    assert sum(int(step.ran.sum()) for step in steps) == log.env_steps
    moved = sum(step.state.double().sum() for step in steps)
    assert abs(moved - log.rollout.outcome["states"][:, 1:].double().sum()) < 1e-6

    pictures = SceneRenderer(Scene(sim, MujocoPhysics.device), sim.num_envs, 1)
    drawn = torch.cat([pictures.render(*view)["wrist"] for view in log.views])
    pictures.close()
    seen = torch.cat([observation.images["wrist"] for observation in log.observations])
    assert len(seen) == len(log.rollout.decisions.step)
    assert (drawn != seen).float().mean() < 0.001

    costs = parts.costs([work])
    assert tuple(costs) == parts.PARTS
    assert min(costs.values()) > 0
