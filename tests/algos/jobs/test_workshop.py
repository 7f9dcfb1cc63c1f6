"""The stages' site in one process."""

import pytest
import torch

from algos.cluster.offload import Offload
from algos.curriculum import StartsConfig
from algos.off_policy.config import OffPolicyConfig
from algos.runners.config import TrainSimConfig
from algos.runners.off_policy import Studio
from algos.runners.ray_learner import LearnerWorker
from algos.runners.trainer import LocalTrainer
from algos.supervised import demonstrations
from algos.supervised.trainer import CoTraining, ImitationConfig
from algos.tracking.clock import Clock
from tests.toys import SPEC, PointConfig, point_policy
from vla.data.store import EpisodeStore


@pytest.fixture
def workshop(tmp_path):
    """Makes those of one run: 20 demonstrations, and a second dataset of one with half a batch."""
    store = EpisodeStore.create(tmp_path / "second", SPEC)
    store.append(demonstrations.from_expert(PointConfig().build(), 1, 1)[0])

    def make(**settings):
        config = TrainSimConfig(
            str(tmp_path / "run"),
            sim=PointConfig(),
            policy=point_policy().config,
            imitation=ImitationConfig(demos_per_task=20),
            co_train=CoTraining(str(store.folder), 0.5),
            **settings,
        )
        (tmp_path / "run").mkdir(exist_ok=True)
        shop = LocalTrainer(config, tmp_path / "run", 1, torch.device("cpu"), Clock())
        shop.load()
        return shop

    return make


def test_every_learner_gives_a_co_trained_dataset_its_share(workshop):
    chief, other = learners = [object.__new__(LearnerWorker) for _ in range(2)]  # With no Ray.
    for learner in learners:
        learner._shop, learner._offload, learner._size = workshop(), Offload(), 1
    chief.do("demonstrate")
    assert other.imitation(chief.episodes())
    _, labels = other._shop.learner.objective.draw(4000)
    assert (labels["episode"] == 20).float().mean() == pytest.approx(0.5, abs=0.05)


def test_a_resumed_run_starts_along_the_same_demonstrations(workshop, monkeypatch):
    monkeypatch.setattr(
        demonstrations, "demonstration_snapshots", lambda env, shown: [e.start for e in shown]
    )
    fresh, resumed = (workshop(starts=StartsConfig(along_demonstrations=0.5)) for _ in range(2))
    resumed.ledger.finished["imitation"] = None
    assert resumed.demonstrate() == fresh.demonstrate()
    assert ([len(part) for part, _ in fresh.imitated], resumed.imitated) == ([20, 1], [])


def test_off_policy_rl_says_that_a_given_base_is_not_co_trained(tmp_path, capsys):
    config = TrainSimConfig(
        str(tmp_path),
        sim=PointConfig(),
        checkpoint="base",
        algo=OffPolicyConfig(),
        co_train=CoTraining("second"),
    )
    assert Studio(config, tmp_path, Clock()).imitation() is None
    assert "co_train.src is left out" in capsys.readouterr().err
