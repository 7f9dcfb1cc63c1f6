"""What the pretend accelerator refuses, and how often rollouts and updates wait for it."""

import time
from dataclasses import replace

import pytest
import torch

from algos.evaluation import held_out
from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.learner import OnPolicyLearner
from algos.rollout.actors import Actor, ExpertActor
from algos.rollout.episodes import Keep, roll_out
from algos.tracking.clock import Clock
from tests import lamps
from tests.devices.pretend import DEVICE, Event, waits
from tests.devices.worlds import DeviceLampsConfig
from vla.heads.gaussian import GaussianConfig
from vla.modular import ModularConfig

WORLDS = {"host": lamps.LampsConfig, "device": DeviceLampsConfig}
KEEP = Keep(True, "timeout", "decisions")


def lamp_policy(**settings):
    torch.manual_seed(0)
    head = GaussianConfig((8,), std=2.0)
    policy = ModularConfig(lamps.EyesConfig(), head, 2, **settings).build(lamps.SPEC).eval()
    policy.head.mean[-1].bias.data += 1  # It lights its lamp, sooner or later.
    return policy


def rolled_out(sim, policy, keep=KEEP):
    """Episodes of several lengths, more than there are envs. Also the calls of `step`."""
    env, steps = WORLDS[sim](num_envs=4, max_steps=30).build(), []
    step, env.step = env.step, lambda actions: steps.append(None) or step(actions)
    rollout = roll_out(env, Actor(policy, env, explore=True), held_out(env.tasks, 12, 0), keep)
    return rollout, len(steps)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: x + torch.ones(3), "same device"),
        (lambda x: torch.ones(3)[x.argmax(1)], "same device"),
        (lambda x: torch.stack([x.sum(), torch.tensor(1.0)]), "same device"),
        (lambda x: x.numpy(), "to numpy"),
        (lambda x: torch.randn(3, device=x.device, generator=torch.Generator()), "generator"),
        (lambda x: x.long() @ x.long().T, "not implemented"),
    ],
)
def test_a_planted_fault_passes_on_the_cpu_and_fails_on_the_device(monkeypatch, fault, message):
    def forward(self, encoded):
        fault(encoded["seen"])
        return encoded["seen"]

    monkeypatch.setattr(lamps.Eyes, "forward", forward)
    rolled_out("host", lamp_policy())
    with pytest.raises((RuntimeError, TypeError), match=message):
        rolled_out("host", lamp_policy().to(DEVICE))


@pytest.mark.parametrize(
    ("work", "count"),
    [
        (lambda x: (x * 2 + torch.tensor(1.0)).sum(), 0),
        (lambda x: torch.ones(3).to(DEVICE, non_blocking=True), 0),
        (lambda x: torch.ones(3).to(DEVICE), 1),
        (lambda x: x.new_tensor([1.0]), 1),
        (lambda x: x.cpu(), 1),
        (lambda x: x.tolist(), 1),
        (lambda x: bool(x.any()), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: x[[0, 1]], 1),
        (lambda x: x[torch.arange(2)], 1),
        (lambda x: x.nonzero().tolist(), 2),
    ],
)
def test_each_kind_of_wait_is_counted(work, count):
    x = torch.ones(3, device=DEVICE)
    with waits() as waited:
        work(x)
    assert waited.total() == count


@pytest.mark.parametrize("frames", ["none", "decisions", "all"])
def test_with_the_env_on_the_device_a_step_waits_once(frames):
    policy = lamp_policy().to(DEVICE)
    with waits() as waited:
        _, steps = rolled_out("device", policy, replace(KEEP, frames=frames))
    assert waited.pop("algos/tracking/clock.py:Clock.settle", 0) <= 1
    assert waited == {"algos/rollout/outcomes.py:OutcomeLog.step": steps}


def test_with_the_env_on_the_host_only_the_actions_are_waited_for():
    policy = lamp_policy().to(DEVICE)
    with waits() as waited:
        _, steps = rolled_out("host", policy, replace(KEEP, bootstrap="never"))
    assert waited == {"algos/rollout/actors.py:ChunkQueue.decide": steps}


def test_an_expert_on_the_device_waits_once_a_step():
    env = DeviceLampsConfig(num_envs=2).build()
    with waits() as waited:
        rollout = roll_out(env, ExpertActor(env), held_out(env.tasks, 2, 0), Keep(frames="all"))
    assert waited.total() == rollout.outcome["length"].max()


@pytest.mark.parametrize("history", [1, 2])
@pytest.mark.parametrize("sim", WORLDS)
def test_the_episodes_are_those_of_the_cpu(sim, history):
    usual, _ = rolled_out("host", lamp_policy(history=history))
    there, _ = rolled_out(sim, lamp_policy(history=history).to(DEVICE))
    assert len(usual.outcome["length"].unique()) > 1
    for name, wanted in usual.outcome.items():
        torch.testing.assert_close(there.outcome[name].cpu(), wanted)
    assert there.decisions.step.tolist() == usual.decisions.step.tolist()


@pytest.mark.parametrize("sim", WORLDS)
def test_an_update_waits_twice_a_gradient_step_and_never_for_a_micro_batch(sim):
    rollout, _ = rolled_out(sim, lamp_policy().to(DEVICE))

    def count(epochs, micro_batch):
        config = OnPolicyConfig(epochs=epochs, minibatches=2, lr=1e-6, optimizer="adam")
        config.critic.warmup = 0
        learner = OnPolicyLearner(
            lamp_policy().to(DEVICE), config, privileged_size=1, micro_batch=micro_batch
        )
        with waits() as waited:
            assert learner.update(rollout, 0)["policy_steps"] == 2 * epochs
        return waited.total()

    assert count(1, None) == count(1, 16) < 50
    assert count(3, None) - count(1, None) == 4 * 2  # Whether the KL is low, and all is finite.


def test_the_clock_gives_queued_work_to_the_block_that_queued_it(monkeypatch):
    clock = Clock()
    with waits() as waited:
        with clock("inference", DEVICE):
            monkeypatch.setattr(Event, "busy_until", time.perf_counter() + 0.5)
        with clock("physics", DEVICE):
            pass
    assert not waited
    clock.settle()
    assert clock.seconds == pytest.approx({"inference": 0.5, "physics": 0}, abs=0.2)
