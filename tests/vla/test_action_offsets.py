"""Absolute targets as offsets from the state, and keypoints by colour."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from algos.supervised.behaviour_cloning import BehaviourCloning
from algos.supervised.trainer import FitConfig, SupervisedLearner, fit
from tests.toys import StateConfig
from vla import checkpoint
from vla.agents.adapted import adapt
from vla.agents.residual import ResidualConfig
from vla.backbones.colour_keypoints import ColourKeypoints
from vla.data.episode import Episode, Source
from vla.errors import HoneError
from vla.modular import ModularConfig
from vla.observation import Observation
from vla.spec import ActionSpec, Camera, Spec, StateField

ACTION = ActionSpec(
    ("a", "b", "grip"),
    ("m", "m", "1"),
    (-9, -9, 0),
    (9, 9, 1),
    "joint",
    False,
    "base",
    "high_opens",
)
SPEC = Spec((), (StateField("joints", 2, "m"), StateField("grip", 1, "1")), ACTION, 30)
CONFIG = ModularConfig(StateConfig(), chunk=2, relative_to="joints")


def drifting(start):
    """Each target is (0.1, -0.2) from the joints, which then arrive there. The gripper is open."""
    joints = start + np.arange(6)[:, None] * [0.1, -0.2]
    rows = np.c_[joints, np.ones(6)].astype(np.float32)
    sources = np.full(5, Source.EXPERT, np.uint8)
    return Episode("go", rows[1:], rows, {}, np.arange(6), sources)


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    policy, episodes = CONFIG.build(SPEC).eval(), [drifting(x) for x in (-1.0, 0.0, 1.0)]
    policy.fit_demonstrations(episodes)
    list(fit(SupervisedLearner(BehaviourCloning(policy, episodes), FitConfig(200, 16, 1e-2), 0)))
    return policy


def test_an_output_of_one_is_the_largest_offset_in_a_chunk(trained):
    assert_close(trained.offsets.span, torch.tensor([0.2, 0.4]))


def test_a_stored_policy_moves_from_where_it_is_and_stays_within_the_limits(trained, tmp_path):
    checkpoint.save(trained, tmp_path / "policy.safetensors")
    policy = checkpoint.read(tmp_path / "policy.safetensors").policy()
    expected = [[0.6, 0.3, 1.0], [0.7, 0.1, 1.0]]
    np.testing.assert_allclose(policy.act({}, [0.5, 0.5, 1], "go"), expected, atol=0.03)
    far = policy.act({}, [9, -9, 1], "go")[:, :2]
    assert (np.abs(far) <= 9).all()
    assert (np.abs(far - [9, -9]) <= [0.2001, 0.4001]).all()


def test_a_residual_sees_the_bases_targets_in_units_of_its_own_largest_correction():
    agent = adapt(CONFIG.build(SPEC), ResidualConfig(scale=0.1, relative_to="joints"), None).agent
    row = {"state": torch.tensor([[4.0, 2.0, 0.0]]), "proposed": torch.tensor([[4.45, 1.1, 1.0]])}
    assert_close(agent.context(torch.zeros(1, 0), row), torch.tensor([[0.5, -1.0, 1.0]]))


@pytest.mark.parametrize(
    ("spec", "field", "message"),
    [
        (replace(SPEC, action=replace(ACTION, relative=True)), "joints", "relative already"),
        (SPEC, "grip", "has 1 dimensions, and the arm's actions have 2"),
        (SPEC, "joint", "no state field 'joint'"),
    ],
)
def test_what_cannot_be_an_offset_is_refused(spec, field, message):
    with pytest.raises(HoneError, match=message):
        replace(CONFIG, relative_to=field).build(spec)


def test_a_colour_keypoint_is_at_the_centre_of_its_colour():
    spec = replace(SPEC, cameras=(Camera("front", 64, 64),))
    vision = ColourKeypoints(spec, 1, channels=1, keypoints=1)
    with torch.no_grad():
        vision.colours[0].weight.copy_(torch.tensor([[0.0, 0.0, 1.0]]))
        vision.colours[0].bias.zero_()
        vision.queries[0].bias.fill_(20)
    images = torch.zeros(2, 64, 64, 3, dtype=torch.uint8)
    images[0, 8:16, 40:48, 2] = 255
    encoded = vision.encode(Observation({"front": images}, torch.zeros(2, 3), ["", ""]))
    positions, penalty = vision(encoded | {"text": torch.zeros(2, 1)})
    assert_close(positions / 4, torch.tensor([[12 / 32 - 1, 44 / 32 - 1], [0, 0]]))
    assert (penalty[0] / penalty[1]).item() == pytest.approx(np.log(16) / np.log(32 * 32))
