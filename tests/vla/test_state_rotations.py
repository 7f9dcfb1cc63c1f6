"""The vision's targets: one rotation under two values is learned as one of them."""

import math

import pytest
import torch
from torch.nn import functional

from tests.episodes import SPEC
from vla.backbones.estimator import KeypointEstimator
from vla.backbones.state_rotations import state_rotations
from vla.observation import LabelledFrames, Observation

COUNT = 400


def embed(texts):
    return functional.one_hot(torch.tensor([int(text) for text in texts]), 2).float()


def test_each_task_is_estimated_at_its_own_rotation_whatever_the_signs():
    torch.manual_seed(0)
    task = torch.arange(COUNT) % 2
    centres = torch.tensor([[0.5, 0.5, 0.5, 0.5], [0.5, -0.5, -0.5, 0.5]])[task]
    q = functional.normalize(centres + 0.02 * torch.randn(COUNT, 4))
    angle = (math.pi * task + 0.1 * torch.randn(COUNT) + math.pi) % math.tau - math.pi
    truth = torch.cat([torch.randn(COUNT, 1), q * torch.randn(COUNT, 1).sign(), angle[:, None]], 1)
    images = {c.name: torch.zeros(COUNT, c.height, c.width, 3).byte() for c in SPEC.cameras}
    seen = Observation(images, torch.zeros(COUNT, 4), [str(own) for own in task.tolist()])
    estimator = KeypointEstimator(SPEC, embed, 2, 6, channels=4, keypoints=2, hidden=8).eval()
    estimator.fit_statistics(LabelledFrames(seen, truth))
    inputs = estimator.inputs(seen[torch.arange(20)])
    guess = estimator.mean + estimator.scale * estimator(inputs)
    assert (guess[:, 1:5] * centres[:20]).sum(1).abs().min() > 0.95
    assert (guess[:, 5] - math.pi * task[:20]).cos().min() > 0.95
    errors = estimator.errors(inputs, truth[:20])
    assert (errors * estimator.scale)[:, 1:].abs().max() < 0.5
    assert estimator.errors(inputs, truth[:20] * torch.tensor([1, -1, -1, -1, -1, 1])).equal(errors)


def doubtful():
    random = torch.randn(COUNT, 4, generator=torch.Generator().manual_seed(0)).double()
    turn, zeros = torch.linspace(-3, 3, COUNT).double()[:, None], torch.zeros(COUNT, 2).double()
    return {
        "a cosine and a sine": torch.cat([zeros, turn.cos(), turn.sin(), zeros], 1),
        "a direction": torch.cat([zeros, functional.normalize(random[:, :3]), zeros], 1),
        "a quaternion of one sign": functional.normalize(1 + 0.1 * random),
        "a joint that stops short": turn,
        "a velocity": turn * 1.05,
    }


@pytest.mark.parametrize("name", doubtful())
def test_nothing_else_is_taken_for_a_rotation(name):
    assert state_rotations(doubtful()[name]) == []
