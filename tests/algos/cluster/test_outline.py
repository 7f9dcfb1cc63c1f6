"""What the driver knows of the policy, with the chief learner in its own process."""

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


def test_orders_have_the_noise_of_a_head_that_the_demonstrations_widened(tmp_path, monkeypatch):
    config = configure(parse([*TOY, "cluster=disaggregated", f"out={tmp_path / 'run'}"])[0])
    all_round = [Rotation("angle", 0, (0.0,), spans_turn=True)]
    monkeypatch.setattr(rotation_detection, "in_actions", lambda *_: all_round)
    monkeypatch.setattr(wire, "send_tensors_as_arrays", lambda: None)
    monkeypatch.setenv("HONE_DRIVER_FOLDER", ".")
    orders = []
    players = SimpleNamespace(interrupt=lambda: None, prepare=lambda *_: None)
    players.player = lambda: print
    monkeypatch.setattr(ray_trainer, "Players", lambda *_: players)
    monkeypatch.setattr(ray_trainer, "examine", lambda player, *_: orders.append(player.args[0]))
    with RunFolder(config.out, "train-sim", config, ()) as folder:
        chief = LearnerWorker(1, False, config, folder.path, folder.info["id"])
        gang = SimpleNamespace(assemble=chief.ready)
        gang.first = lambda method, *arguments: getattr(chief, method)(*arguments)
        monkeypatch.setattr(ray_trainer, "Gang", lambda *_: gang)
        slots = SimpleNamespace(plan=SimpleNamespace(gpus=0, simulators=[0]))
        driver = ray_trainer.RayTrainer(
            config, config.cluster, SimpleNamespace(folder=folder), slots
        )
        driver.open()
        driver.demonstrate()
        driver.evaluate("imitation")
    policy = chief._shop.policy
    assert policy.config.extra_outputs == 1
    encoded = policy.encode(policy.observe({}, [0, 0], "go home"))
    sample = policy.sample(encoded, torch.ones(1, *orders[0].noise_shape), explore=True)
    assert sample.actions.shape == (1, 2, 2)
