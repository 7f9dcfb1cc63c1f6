from dataclasses import replace

import pytest
import torch

from algos.jobs.train_sim import TrainSimConfig
from scripts import settings, train_sim
from tests.toys import SPEC
from vla.backbones.compact import CompactConfig
from vla.backbones.general import GeneralConfig
from vla.backbones.plain import PlainConfig
from vla.config import build
from vla.heads.gaussian import GaussianConfig
from vla.modular import ModularConfig
from vla.observation import Observation
from vla.spec import Camera

WORDS = ("put the red cube on the green cube", "put the green cube on the red cube")


def configure(*arguments):
    line = settings.parse("train_sim", [*arguments, "out=x"])
    return build(TrainSimConfig, train_sim.compose(line))


def examples(count):
    """A red and a green dot. The action points to the one that the instruction names first."""
    places, named = torch.randint(2, 22, (count, 2, 2)), torch.randint(2, (count,))
    images = torch.zeros(count, 24, 24, 3, dtype=torch.uint8)
    for image, own in zip(images, places.tolist(), strict=True):
        for colour, (row, column) in enumerate(own):
            image[row - 2 : row + 2, column - 2 : column + 2, colour] = 255
    seen = Observation({"top": images}, torch.zeros(count, 2), [WORDS[i] for i in named])
    return seen, (places[torch.arange(count), named, None] - 12) / 40


def test_it_learns_from_pixels_and_the_order_of_words():
    config = ModularConfig(PlainConfig(8), GaussianConfig((32,)), chunk=1)
    policy = config.build(replace(SPEC, cameras=(Camera("top", 24, 24),)))
    optimizer, losses = torch.optim.Adam(policy.parameters(), 1e-2), []
    for _ in range(200):
        seen, actions = examples(32)
        loss = policy.imitation_loss(policy.encode(seen), actions).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    # Blind to the words, it could at best halve the loss.
    assert sum(losses[-10:]) / 10 < 0.15 * losses[0]


@pytest.mark.parametrize("extra", [(), ("head=tokens",), ("experiment=grpo",), ("policy.chunk=3",)])
def test_gymnasium_gets_a_small_general_policy_and_no_imitation(extra):
    config = configure("sim=gymnasium", "policy.backbone.channels=8", *extra)
    assert config.policy.backbone == GeneralConfig(channels=8, hidden=64)
    assert config.imitation.steps == 0
    assert config.policy.chunk == (3 if "policy.chunk=3" in extra else 1)


def test_demonstrations_are_imitated_and_a_chosen_policy_is_kept():
    for arguments in (["sim=metaworld"], ["sim=gymnasium", "src=demos"]):
        config = configure(*arguments)
        assert config.policy == ModularConfig(GeneralConfig(), GaussianConfig(std=0.3))
        assert configure(*arguments, "policy=plain").policy == ModularConfig(PlainConfig())
        assert config.imitation.steps
    assert configure("sim=metaworld", "imitation.steps=0").policy.chunk == 1
    assert configure("sim=gymnasium", "policy=compact").policy.backbone == CompactConfig()
