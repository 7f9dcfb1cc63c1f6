"""What the driver knows of the policy, with rank 0 in its own process."""

from types import SimpleNamespace

import torch

from algos.cluster import wire
from algos.runners import ray_trainer
from algos.runners.ray_learner import LearnerWorker
from algos.tracking.folder import RunFolder
from scripts.train_sim import configure, parse
from tests.commands import TOY
from vla import rotation_detection
from vla.rotations import Rotation


def test_requests_have_the_noise_of_a_head_that_the_demonstrations_widened(tmp_path, monkeypatch):
    config = configure(parse([*TOY, "cluster=disaggregated", f"out={tmp_path / 'run'}"])[0])
    all_round = [Rotation("angle", 0, (0.0,), spans_turn=True)]
    monkeypatch.setattr(rotation_detection, "in_actions", lambda *_: all_round)
    monkeypatch.setattr(wire, "send_tensors_as_arrays", lambda: None)
    monkeypatch.setenv("HONE_DRIVER_FOLDER", ".")
    requests = []
    workers = SimpleNamespace(interrupt=lambda: None, prepare=lambda *_: None)
    workers.collector = lambda: print
    monkeypatch.setattr(ray_trainer, "RolloutWorkers", lambda *_: workers)
    monkeypatch.setattr(
        ray_trainer, "evaluate_starts", lambda call, *_: requests.append(call.args[0])
    )
    with RunFolder(config.out, "train-sim", config, ()) as folder:
        rank0 = LearnerWorker(1, False, config, folder.path, folder.info["id"])
        group = SimpleNamespace(connect=rank0.ready)
        group.on_rank0 = lambda method, *arguments: method(rank0, *arguments)
        monkeypatch.setattr(ray_trainer, "LearnerGroup", lambda *_: group)
        slots = SimpleNamespace(plan=SimpleNamespace(gpus=0, simulators=[0]))
        driver = ray_trainer.RayTrainer(
            config, config.cluster, SimpleNamespace(folder=folder), slots
        )
        driver.open()
        driver.load_demonstrations()
        driver.evaluate("imitation")
    policy = rank0._trainer.policy
    assert policy.config.extra_outputs == 1
    encoded = policy.encode(policy.observe({}, [0, 0], "go home"))
    sample = policy.sample(encoded, torch.ones(1, *requests[0].noise_shape), explore=True)
    assert sample.actions.shape == (1, 2, 2)
