"""The driver's and a learner's decisions, with no Ray."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from algos.cluster import wire
from algos.cluster.config import RayConfig
from algos.cluster.workers import Worker
from algos.feature_cache import FeatureCache, Features
from algos.runners import ray_learner, ray_trainer
from algos.runners.ray_learner import LearnerWorker
from algos.tracking.folder import RunFolder
from scripts.train_sim import configure, parse
from tests.commands import TOY
from tests.toys import SPEC
from vla import rotation_detection
from vla.observation import Observation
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


@pytest.mark.parametrize(
    ("peak", "reserved", "free", "fits"),
    [(30, 10, 60, True), (60, 10, 60, True), (60, 10, 55, False), (60, 0, 65, False)],
)
def test_a_role_offloads_only_if_the_others_peak_would_not_fit(
    monkeypatch, peak, reserved, free, fits
):
    """In GB, on a card of 80, a tenth of which is kept free."""
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 80))
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: peak)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: reserved)
    worker = object.__new__(Worker)
    vars(worker).update(_device=torch.device("cuda"), _knows_peak=False)
    assert worker.lacks_room()
    worker._knows_peak, told = True, []
    driver = SimpleNamespace(_cluster=RayConfig())
    ray_trainer.RayTrainer._make_way(driver, told.append, worker.lacks_room)
    assert told == ([False] if fits else [False, True])


def test_large_features_travel_as_frames_and_a_learner_encodes_what_it_has_room_for():
    def policy(width):
        def encode(seen):
            return {"keys": seen.state[:, :1].expand(-1, width)}

        return SimpleNamespace(spec=SPEC, device=torch.device("cpu"), encode=encode)

    assert [ray_learner.has_large_features(policy(n)) for n in (1000, 10**6)] == [False, True]
    small, cache, blank = policy(5), FeatureCache(-1), Observation.blank(SPEC, "go")
    seen = [replace(blank, state=blank.state + number) for number in range(4)]
    sent = Features.join([cache.keep(one, small.encode(one)) for one in seen])
    kept = ray_learner.encoded(sent, small, budget=2 * 5 * 4)
    assert (sent.cached, kept.cached) == (0, 0.5)
    assert kept.read(small)["keys"].tolist() == [[number] * 5 for number in range(4)]
