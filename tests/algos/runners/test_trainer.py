"""The trainer of one process."""

import pytest
import torch

from algos.cluster.offload import Offload
from algos.curriculum import StartsConfig
from algos.off_policy.config import OffPolicyConfig
from algos.runners.config import TrainSimConfig
from algos.runners.ray_learner import LearnerWorker
from algos.runners.trainer import LocalTrainer
from algos.supervised import demonstrations
from algos.supervised.behaviour_cloning import CoTraining, ImitationConfig
from tests.toys import SPEC, PointConfig, point_policy
from vla.data.store import EpisodeStore


@pytest.fixture
def new_trainer(tmp_path):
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
        trainer = LocalTrainer(config, tmp_path / "run", 1, torch.device("cpu"))
        trainer.load()
        return trainer

    return make


def test_every_learner_gives_a_co_trained_dataset_its_share(new_trainer):
    first, other = learners = [object.__new__(LearnerWorker) for _ in range(2)]  # With no Ray.
    for learner in learners:
        learner._local, learner._offload, learner._size = new_trainer(), Offload(), 1
    first.load_demonstrations()
    assert other.imitation(first.demonstrations())
    _, labels = other._local.learner.objective.draw(4000)
    assert (labels["episode"] == 20).float().mean() == pytest.approx(0.5, abs=0.05)


def test_a_resumed_run_starts_along_the_same_demonstrations(new_trainer, monkeypatch):
    monkeypatch.setattr(
        demonstrations, "snapshots_along", lambda env, shown: [e.start for e in shown]
    )
    fresh, resumed = (new_trainer(starts=StartsConfig(along_demonstrations=0.5)) for _ in range(2))
    resumed.state.finished["imitation"] = None
    assert resumed.load_demonstrations() == fresh.load_demonstrations()
    assert ([len(part) for part, _ in fresh.demonstrations], resumed.demonstrations) == (
        [20, 1],
        [],
    )


def test_off_policy_rl_says_that_a_given_base_is_not_co_trained(tmp_path, capsys):
    config = TrainSimConfig(
        str(tmp_path),
        sim=PointConfig(),
        checkpoint="base",
        algo=OffPolicyConfig(),
        co_train=CoTraining("second"),
    )
    assert LocalTrainer(config, tmp_path, 1, torch.device("cpu")).imitation() is None
    assert "co_train.src is left out" in capsys.readouterr().err
