from dataclasses import replace
from pathlib import Path

import pytest
import torch

from algos.memory import MemoryConfig, estimate
from algos.on_policy.config import KLConfig, OnPolicyConfig
from algos.supervised.behaviour_cloning import ImitationConfig
from scripts import cli
from tests.commands import TOY
from tests.toys import PointConfig, point_policy
from vla import memory
from vla.errors import HoneError

ALGO = OnPolicyConfig(episodes=100, minibatches=2)
WEIGHTS = 4 * (2 * 32 + 32 + 32 * 4 + 4 + 4)
"""The bytes of the toy's two layers and its spreads."""


def needs(algo=ALGO, **limits):
    sizes = estimate(
        point_policy(), PointConfig().build(), MemoryConfig(**limits), ImitationConfig(), algo
    )
    return {need.name: need.size for need in sizes}


def test_the_estimate_is_the_one_known_on_paper():
    """An episode has 4 decisions and a last observation, and each encodes to 8 bytes."""
    usual = needs()
    assert usual["gradients and moments"] == usual["undoing an update"] == 3 * WEIGHTS
    assert usual["cached features"] == 100 * 5 * 8
    # For each of 250 rows, the hidden layer before and after its SiLU, and a little more.
    assert 2 * 32 * 4 <= usual["activations"] / 250 < 4 * 32 * 4
    assert needs(micro_batch=125)["activations"] == usual["activations"] / 2
    assert 2 * 32 * 4 <= needs(micro_batch=1)["acting"] / 32 < 3 * 32 * 4
    assert needs(cache_gb=1e-6)["cached features"] == pytest.approx(1000)
    assert needs(replace(ALGO, kl=KLConfig(undo=None)))["undoing an update"] == 0


def test_a_run_that_will_not_fit_is_told_what_to_change_and_leaves_nothing(tmp_path, capsys):
    words = ["train-sim", *TOY, f"out={tmp_path / 'run'}"]
    assert cli.main([*words, "imitation.batch_size=1e12"]) == 2
    assert "activations: set memory.micro_batch below 1000000000000" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
    assert cli.main(words) == 0
    assert "Training needs about" in capsys.readouterr().err


def test_a_jobs_limit_counts_wherever_it_is_set(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 9000 kB\nMemAvailable:    5000 kB\n",
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        "sys/fs/cgroup/job/memory.stat": "anon 1000\nfile 2000\n",
        "sys/fs/cgroup/job/memory.max": "4000\n",
    }
    seen = []
    for name, text in files.items():
        (file := Path(tmp_path, name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        seen.append(memory.available(torch.device("cpu"), tmp_path))
    assert seen == [5000 * 1024] * 4 + [3000]


def test_a_gpu_that_is_counted_but_cannot_be_used_is_not_offered(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(HoneError, match=r"Choose from: auto, cpu\."):
        memory.device_named("cuda", "cluster.device")
