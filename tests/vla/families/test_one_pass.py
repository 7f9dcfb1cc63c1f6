"""An on-policy update runs a published model's prefix once an epoch."""

import pytest
import torch

from algos.cluster.local import ClusterConfig
from algos.on_policy.config import OnPolicyConfig
from tests import lamps, tiny_openvla, tiny_pi, toys
from vla.families.openvla.policy import OpenVLAConfig
from vla.pretrained.tuning import Tuning


def rig_of(policy, cache=0, **settings):
    config = OnPolicyConfig(episodes=4, lr=1e-6, optimizer="adam", **settings)
    config.critic.warmup, config.kl.target, config.kl.undo = 0, None, None
    sim = lamps.LampsConfig(num_envs=4, max_steps=4)
    return toys.Rig(config, sim, policy, toys.FlatReward(), cache)


def pi05(folder, mode):
    tiny_pi.save_openpi("pi05", folder)
    settings = {"statistics": "fresh", "steps": 2, "chunk": 2, "prompt_state": "none"}
    return tiny_pi.build("pi05", folder, lamps.SPEC, tuning=Tuning(mode, "float32"), **settings)


def rows_through(module):
    rows = []
    module.register_forward_hook(lambda _, given, result: rows.append(len(given[0])))
    return rows


@pytest.mark.parametrize("mode", ["frozen", "lora"])
def test_each_decision_goes_through_the_prefix_once_an_epoch(tmp_path, monkeypatch, mode):
    rig = rig_of(pi05(tmp_path, mode), epochs=2, minibatches=2)
    rollout, rows = rig.rollout(), rows_through(rig.policy.vlm)
    log = rig.learner.update(rollout, 0)
    assert (sum(rows), log["policy_steps"]) == (2 * 8, 4)
    assert log["log_prob_gap_max"] < 1e-4

    rows.clear()  # KL control adds a sample, and stale rollouts are scored again.
    rig.config.kl.undo = 1.0
    monkeypatch.setattr("algos.on_policy.learner._KL_ROWS", 3)
    assert rig.learner.update(rollout, 0)["kl"] > 0
    assert sum(rows) == 2 * 8 + 3
    rows.clear()
    rig.learner.update(rollout, 1)
    assert sum(rows) == len(rollout.decisions) + 2 * 8 + 8


def test_the_advantages_are_those_of_scoring_again(tmp_path):
    rig = rig_of(pi05(tmp_path, "frozen"))
    rollout = rig.rollout()
    once = rig.learner.prepare(rollout)[0].fixed
    del rollout.decisions.columns["seen"]["features"]
    torch.testing.assert_close(once, rig.learner.prepare(rollout)[0].fixed, atol=1e-4, rtol=0)


def test_in_bfloat16_the_ratio_starts_at_1_and_the_gap_is_reported(tmp_path):
    tiny_openvla.write(tmp_path, pixels=28)
    tuning = Tuning("lora", "bfloat16")
    policy = OpenVLAConfig(source=str(tmp_path), statistics="fresh", tuning=tuning)
    rig = rig_of(policy.build(lamps.SPEC).eval(), epochs=1, minibatches=1)
    rollout = rig.rollout()
    rollout.decisions.columns["seen"]["log_prob"] += 0.5
    log = rig.learner.update(rollout, 0)
    assert (log["kl"], log["clipped"]) == (0, 0)
    assert log["log_prob_gap"] == pytest.approx(0.5, abs=0.05)
    assert all("lora_" in name for name in rig.policy.trainable())


def test_cudnns_attention_is_not_used():
    torch.backends.cuda.enable_cudnn_sdp(True)
    ClusterConfig(threads=1, device="cpu").claim()
    assert not torch.backends.cuda.cudnn_sdp_enabled()
