"""A critic's training, called from Python."""

import cv2
import numpy as np
import torch

from algos.cluster.local import ClusterConfig
from algos.jobs.train_critic import TrainCriticConfig, train_critic
from algos.reward_critics.config import CriticFit
from algos.supervised.grounding import GroundingConfig
from tests.lamps import EyesConfig
from tests.toys import PointConfig
from vla.backbones.backbone import Backbone


def test_with_no_grounding_steps_no_scenes_are_asked_for(tmp_path, monkeypatch):
    for name, level in (("success", 255), ("failure", 0)):
        (folder := tmp_path / "pictures" / name).mkdir(parents=True)
        for number in range(3):
            cv2.imwrite(str(folder / f"{number}.png"), np.full((8, 8, 3), level, np.uint8))
    monkeypatch.setattr(Backbone, "grounder", lambda self: torch.nn.Identity())
    config = TrainCriticConfig(
        out=str(tmp_path / "run"),
        src=str(tmp_path / "pictures"),
        instruction="light the red lamp",
        backbone=EyesConfig(),
        grounding=GroundingConfig(steps=0),
        fit=CriticFit(steps=2),
        sim=PointConfig(),  # It has no scenes.
        cluster=ClusterConfig(1, "cpu"),
    )
    assert train_critic(config)["episodes"] == {"train": 2, "calibration": 2, "valid": 2}
