"""bfloat16 and TF32 are the default on a GPU. Here torch only says that it has one."""

import pytest
import torch

import vla
from algos.cluster.local import ClusterConfig
from algos.defaults import sim_defaults, with_defaults
from algos.runners.config import TrainSimConfig
from algos.runners.loading import load_policy
from algos.runners.trainer import LocalTrainer
from scripts import settings, train_sim
from sims.mujoco.env import MujocoConfig
from tests import tiny_pi
from vla import checkpoint, memory
from vla.config import build
from vla.data.start import Start
from vla.errors import HoneError
from vla.families.pi.policy import Pi, Pi0Config
from vla.families.visuomotor.act import ACTConfig
from vla.pretrained.tuning import Tuning, with_precision
from vla.pretrained.weights import load_into

CPU, GPU = torch.device("cpu"), torch.device("cuda")
MATMUL = torch.backends.cuda.matmul


@pytest.fixture
def gpu(monkeypatch):
    """Whatever is sent there stays on the CPU."""
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    monkeypatch.setattr(Pi, "to", lambda self, device: self)
    monkeypatch.setattr("algos.memory.place", lambda policy, device: policy)
    yield
    MATMUL.allow_tf32 = False


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return str(tiny_pi.save_openpi("pi0", tmp_path_factory.mktemp("pi0")))


def frozen(policy):
    (dtype,) = {p.dtype for p in policy.parameters() if not p.requires_grad}
    assert {p.dtype for p in policy.trainable().values()} == {torch.float32}
    return dtype


@pytest.mark.parametrize(
    ("name", "on_gpu"),
    [
        *((name, "bfloat16") for name in ("pi0", "pi05", "smolvla", "groot", "vlm", "openvla")),
        *((name, "float32") for name in ("act", "diffusion")),
    ],
)
def test_each_policys_default_on_a_gpu(gpu, name, on_gpu):
    line = settings.parse("train_sim", ["out=x", f"policy={name}"])
    policy = with_precision(build(TrainSimConfig, train_sim.compose(line)).policy, GPU)
    assert getattr(policy, "backbone", policy).tuning.dtype == on_gpu


@pytest.mark.parametrize(
    ("device", "asked", "used"),
    [(GPU, "auto", torch.bfloat16), (CPU, "auto", torch.float32), (GPU, "float32", torch.float32)],
)
def test_a_job_builds_for_its_device_and_a_checkpoint_keeps_that(
    gpu, source, tmp_path, device, asked, used
):
    config = Pi0Config(source=source, tuning=Tuning(dtype=asked))
    job = TrainSimConfig(str(tmp_path), policy=config)
    (trainer := LocalTrainer(job, tmp_path, 1, device, spec=tiny_pi.ARM)).load()
    assert frozen(trainer.policy) == frozen(load_policy(None, config, tiny_pi.ARM, device)) == used
    assert trainer.policy.encode(tiny_pi.observation())["cache"].dtype == used
    assert config.tuning.dtype == asked
    checkpoint.save(trainer.policy, file := tmp_path / "policy.safetensors")
    assert frozen(vla.load(file)) == used


def test_a_policy_that_is_built_beside_a_gpu_loads_without_one(gpu, source, tmp_path, monkeypatch):
    with monkeypatch.context() as machine:
        machine.setattr(memory, "device_named", lambda name, key: GPU)
        policy = Pi0Config(source=source).build(tiny_pi.ARM)
        checkpoint.save(policy, file := tmp_path / "policy.safetensors")
    assert frozen(policy) == frozen(vla.load(file)) == torch.bfloat16


def test_a_gpu_that_would_emulate_bfloat16_gets_float32(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    assert with_precision(Tuning(), GPU).dtype == "float32"


def test_settling_acts_precision_leaves_its_other_defaults_open(tmp_path):
    job = with_defaults(TrainSimConfig(str(tmp_path), policy=ACTConfig()), sim_defaults)
    assert job.policy.tuning == Tuning("full", "float32")


def test_tf32_is_on_for_a_job_on_a_gpu_but_not_in_the_simulator(gpu, monkeypatch):
    threads, seen = torch.get_num_threads(), []
    ClusterConfig(threads, "cpu").claim()
    assert not MATMUL.allow_tf32
    monkeypatch.setattr("algos.cluster.local.device_named", lambda name, key: GPU)
    ClusterConfig(threads).claim()
    with MujocoConfig(num_envs=1, cameras=()).build() as env:
        advance = env.physics.advance
        spy = lambda *a, **k: seen.append(MATMUL.allow_tf32) or advance(*a, **k)  # noqa: E731
        monkeypatch.setattr(env.physics, "advance", spy)
        env.reset([Start(env.tasks[0].name, 0)])
        env.step(torch.zeros(1, 1, 4))
    assert set(seen) == {False}
    assert (MATMUL.allow_tf32, torch.get_float32_matmul_precision()) == (True, "high")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
def test_one_weight_that_is_not_finite_is_found_anywhere(dtype, value):
    for place in (0, 517, 1002):
        weight = torch.ones(1, 1003, dtype=dtype).index_fill(1, torch.tensor(place), float(value))
        with pytest.raises(HoneError, match="weight is not finite"):
            load_into(torch.nn.Linear(1003, 1, bias=False), {"weight": weight}, "mine")
