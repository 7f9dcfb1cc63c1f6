"""Resting props sleep in MuJoCo, and nobody else can tell."""

import torch

from algos.evaluation import held_out
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from sims.mujoco.env import MujocoConfig
from sims.robots.arm import Arm


def test_cubes_fall_asleep_and_wake_when_they_are_grasped(env):
    env.reset(held_out(env.tasks, env.num_envs, 0))
    env.step(torch.tensor([0.0, 0, 0, 1]).expand(env.num_envs, 8, -1))
    assert (env.reading.world.velocity == 0).all()
    steps = [env.step(env.expert()[:, None]) for _ in range(env.max_steps - 8)]
    assert torch.cat([step.success for step in steps], 1).any(1).all()


def test_an_arm_whose_fingers_are_tied_by_a_tendon_still_works(tmp_path):
    tendon = (
        '<tendon><fixed name="gap"><joint joint="left_finger" coef="1"/>'
        '<joint joint="right_finger" coef="-1"/></fixed></tendon>'
        '<equality><tendon tendon1="gap"/>'
    )
    (file := tmp_path / "arm.xml").write_text(Arm().path.read_text().replace("<equality>", tendon))
    with MujocoConfig(arm=Arm(mjcf=str(file)), num_envs=3).build() as env:
        assert roll_out(env, ExpertActor(env), held_out(env.tasks, 3, 0)).outcome["success"].all()
