from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import lamps
from tests.episodes import made_up
from tests.tiny_critics import tiny_dino, tiny_vjepa
from vla import checkpoint
from vla.critics.encoders import PolicyFeatures, VideoFeatures
from vla.critics.latent import SelfReferential, centres, failure_rewards, uncovered
from vla.errors import HoneError
from vla.modular import ModularConfig


def lit(level, success, task="red"):
    """An episode in which the red lamp rises to `level`."""
    frames = np.zeros((5, 16, 16, 3), np.uint8)
    frames[..., 0] = np.linspace(0, level, 5)[:, None, None]
    episode = made_up(0, 4, lamps.SPEC)
    start = replace(episode.start, task=task)
    return replace(episode, frames={"front": frames}, success=success, start=start)


def test_failures_earn_by_their_place_between_the_nearest_and_the_furthest():
    config, home = SelfReferential(), np.zeros((1, 1))
    found = failure_rewards(home, np.array([[1.0], [-2], [4]]), config)
    assert found == pytest.approx([0.59598, 0.50468, 0.00402], abs=1e-5)
    assert failure_rewards(home, np.ones((1, 1)), config) == pytest.approx([0.3])


def test_each_way_of_succeeding_is_a_centre_and_a_stray_is_none():
    points = np.array([[0.0], [0.4], [0.8], [10], [10.2], [5]])
    assert centres(points, 0.1)[:, 0] == pytest.approx([0.4, 10.1])
    assert centres(points, 0.001)[:, 0] == pytest.approx([4.4])


@pytest.mark.parametrize("encoder", [None, tiny_dino, tiny_vjepa])
def test_a_near_miss_ranks_above_a_poor_try_within_its_own_task(encoder, tmp_path):
    torch.manual_seed(0)
    config = SelfReferential(encoder(tmp_path), every=1) if encoder else SelfReferential(every=1)
    reward = config.build(lamps.SPEC)
    reward.share(ModularConfig(lamps.EyesConfig()).build(lamps.SPEC))
    episodes = [lit(250, True), lit(20, False), lit(230, False), lit(240, False, "green")]
    rewards = np.array([found.rewards for found in reward(episodes)])
    assert not rewards[:, :-1].any()
    assert rewards[:, -1] == pytest.approx([1, 0.00402, 0.59598, 0], abs=1e-5)
    with pytest.raises(HoneError, match="needs success labels"):
        reward([lit(9, None)])


def test_an_image_model_is_refused_as_a_video_one(tmp_path):
    with pytest.raises(HoneError, match="is no V-JEPA 2"):
        VideoFeatures(tiny_dino(tmp_path).source).build(lamps.SPEC)


def test_what_another_policy_borrows_is_fetched(tmp_path, monkeypatch):
    policy = ModularConfig(lamps.EyesConfig()).build(lamps.SPEC)
    checkpoint.save(policy, file := tmp_path / "policy.safetensors")
    monkeypatch.setattr(lamps.EyesConfig, "fetch", lambda self: ["borrowed"])
    assert PolicyFeatures(str(file)).fetch() == ["borrowed"]
    assert PolicyFeatures().fetch() == []


def test_coverage_credits_a_failure_with_how_far_it_got_whatever_it_did_afterwards():
    paths = [[0, 1, 2, 3], [0, 0, 0], [0, 1, 1], [0, 1, 2, -9, -9, -9]]
    episodes = [np.float32(path)[:, None] for path in paths]
    found = uncovered(episodes, np.array([True, False, False, False]))
    assert found * np.concatenate(episodes).std() == pytest.approx([6 / 4, 3 / 4, 1 / 4])
