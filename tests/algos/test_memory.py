from dataclasses import replace
from pathlib import Path

import pytest
import torch

from algos.memory import MemoryConfig, estimate, require_room
from algos.on_policy.config import KLConfig, OnPolicyConfig
from algos.strategy import LARGE_BACKUP, backup_copy
from algos.supervised.behaviour_cloning import ImitationConfig
from scripts import cli
from sims.libero.env import LiberoConfig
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
    usual, no_undo = needs(), replace(ALGO, kl=KLConfig(undo=None))
    assert usual["gradients and moments"] == usual["undoing an update"] == 3 * WEIGHTS
    assert usual["cached features"] == 100 * 5 * 8
    # For each of 200 rows, the hidden layer and two gradients of its size, and a little more.
    assert 3 * 32 * 4 <= usual["activations"] / 200 < 4 * 32 * 4
    half = needs(micro_batch=100)["activations"]
    assert half == pytest.approx(usual["activations"] / 2, abs=WEIGHTS)
    assert 2 * 32 * 4 <= needs(no_undo, micro_batch=1)["acting"] / 32 < 3 * 32 * 4
    assert needs(cache_gb=1e-6)["cached features"] == pytest.approx(1000)
    assert needs(no_undo)["undoing an update"] == 0


def test_a_gpu_also_holds_its_context_and_the_simulators_graphics(monkeypatch):
    env, gpu = PointConfig().build(), torch.device("cuda")
    env.graphics_bytes = 3e9
    settings = (point_policy(), env, MemoryConfig(), ImitationConfig(), ALGO)
    on_cpu, on_gpu = (estimate(*settings, device=device) for device in (None, gpu))
    assert sum(n.size for n in on_gpu) - sum(n.size for n in on_cpu) == pytest.approx(3.8e9)
    # What is free is without the context already, but EGL has yet to take its share.
    monkeypatch.setattr(memory, "available", lambda device: 3.1e9)
    assert "3.8 GB of the 3.9 GB" in require_room(on_gpu, gpu)
    monkeypatch.setattr(memory, "available", lambda device: 2.9e9)
    with pytest.raises(HoneError, match="the simulator's graphics: set sim"):
        require_room(on_gpu, gpu)


@pytest.mark.parametrize(
    ("settings", "scenes"),
    [
        ({}, 4 + 2 * 3),
        ({"spare_scenes": 0}, 4 + 2),
        ({"tasks": (0,)}, 2),
        ({"renderer": "fast"}, 0),
    ],
)
def test_libero_counts_the_scenes_that_egl_may_hold(settings, scenes, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "egl")
    sim = LiberoConfig(**{"num_envs": 4, "renderer": "own"} | settings)
    assert sim.graphics_bytes(threads=2) == scenes * 1e9


def test_only_a_large_backup_leaves_the_device(monkeypatch):
    moved, small = [], {"a": torch.zeros(4, device="meta")}
    monkeypatch.setattr(torch.Tensor, "to", lambda self, device, copy: moved.append(str(device)))
    backup_copy(small)
    backup_copy(small | {"b": torch.zeros(LARGE_BACKUP // 4, device="meta")})
    assert moved == ["meta", "cpu", "cpu"]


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
