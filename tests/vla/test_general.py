from dataclasses import replace

import pytest
import torch

from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.learner import OnPolicyLearner
from sims.tasks import pick_place
from tests import dots
from vla import checkpoint
from vla.backbones.general import GeneralConfig
from vla.backbones.instructions import InstructionEmbedding
from vla.errors import HoneError
from vla.modular import ModularConfig
from vla.observation import LabelledFrames, Observation
from vla.spec import Camera

SMALL = GeneralConfig(text_size=8, channels=8, keypoints=3, hidden=16)


def policy_for(spec, estimates):
    return ModularConfig(SMALL).suited_to(estimates).build(spec).eval()


def observation(spec, count=4):
    images = {
        c.name: torch.randint(256, (count, c.height, c.width, 3), dtype=torch.uint8)
        for c in spec.cameras
    }
    words = [dots.TASKS[row % 2].instruction for row in range(count)]
    return Observation(images, torch.randn(count, spec.state_size), words)


def test_tasks_of_one_sentence_each_are_embedded_equally_far_apart():
    embedding = InstructionEmbedding(SMALL.text_model, 8)
    sentences = ["open the door", "close the door", "open the drawer", "stack the cubes"]
    embedding.fit([[text] for text in sentences])
    # Whitened and centred, n points are the corners of a regular simplex, sqrt(2 n) apart.
    torch.testing.assert_close(torch.pdist(embedding(sentences)), torch.full((6,), 8**0.5))


def test_paraphrases_that_it_was_not_fitted_on_land_nearest_their_own_task():
    tasks, embedding = pick_place.suite(), InstructionEmbedding(SMALL.text_model, 8)
    embedding.fit([task.wordings()[::2][:40] for task in tasks])
    centres = embedding([task.instruction for task in tasks])
    for number, task in enumerate(tasks):
        nearest = torch.cdist(embedding(task.wordings()[1::2][:20]), centres).argmin(1)
        assert (nearest == number).float().mean() >= 0.9


def test_with_one_sentence_known_others_are_still_told_apart():
    embedding = InstructionEmbedding(SMALL.text_model, 8)
    embedding.fit([["go left"]])
    known, other = embedding(["go left", "go right"])
    assert known.abs().max() < 1e-5 < 0.1 < other.norm()


@pytest.mark.parametrize("estimates", [0, 5])
@pytest.mark.parametrize("size", [(24, 24), (37, 50), (240, 320)])
def test_it_acts_on_frames_of_any_size_and_loads_as_it_was_saved(tmp_path, size, estimates):
    spec = replace(dots.SPEC, cameras=(Camera("top", *size), Camera("wrist", 16, 16)))
    policy, seen = policy_for(spec, estimates), observation(spec)
    policy.fit_instructions([[task.instruction] for task in dots.TASKS])
    checkpoint.save(policy, tmp_path / "policy.safetensors")
    loaded = checkpoint.read(tmp_path / "policy.safetensors")
    assert not any("resnet" in name and name.endswith("weight") for name in loaded.weights)
    features = policy.value_features(policy.encode(seen))
    assert features.shape == (4, policy.width)
    torch.testing.assert_close(
        loaded.policy().value_features(loaded.policy().encode(seen)), features
    )
    for name, frames in seen.images.items():
        other = replace(seen, images=seen.images | {name: frames.flip(1)})
        assert not torch.equal(policy.value_features(policy.encode(other)), features)


def test_rl_changes_the_estimator_though_no_gradient_of_the_policys_reaches_it():
    policy = policy_for(dots.SPEC, 2)
    own = {f"backbone.vision.{name}" for name, _ in policy.estimator().named_parameters()}
    assert policy.changing().keys() - policy.trainable().keys() == own


def test_errors_are_in_standard_deviations_within_a_task_and_a_constant_has_none():
    policy, seen = policy_for(dots.SPEC, 3), observation(dots.SPEC, 400)
    policy.fit_instructions([[task.instruction] for task in dots.TASKS])
    task, wobble = torch.arange(400) % 2, torch.tensor([1.0, 1, -1, -1]).repeat(100)
    truth = torch.stack([task + 0.2 * wobble, 50 * wobble, torch.full((400,), 7.0)], 1)
    estimator = policy.estimator()
    estimator.fit_statistics(LabelledFrames(seen, truth))
    for parameter in estimator.out.parameters():
        parameter.zero_()  # It then gives each task's mean.
    expected = torch.stack([-wobble, -wobble, 0 * wobble], 1)
    errors = estimator.errors(estimator.inputs(seen), truth)
    torch.testing.assert_close(errors, expected, atol=0.01, rtol=0)


def test_augmentation_moves_the_pretrained_maps_only_in_imitation():
    policy = policy_for(dots.SPEC, 0)
    encoded = policy.encode(observation(dots.SPEC))
    varied = policy.backbone.augment(encoded)
    assert 0.01 < (varied["maps_top"] - encoded["maps_top"]).abs().mean() < 0.5
    assert torch.equal(policy.value_features(encoded), policy.value_features(encoded))


def test_a_count_that_the_simulator_does_not_offer_is_refused():
    with pytest.raises(
        HoneError, match="estimates is 9, but the simulator's privileged state has 4"
    ):
        replace(SMALL, estimates=9).suited_to(4)
    assert replace(SMALL, estimates=0).suited_to(4).estimates == 0


def test_rl_refuses_to_train_the_vision_on_a_state_of_another_size():
    with pytest.raises(HoneError, match=r"estimates 2 numbers.*has 5.*share=0"):
        OnPolicyLearner(policy_for(dots.SPEC, 2), OnPolicyConfig(), privileged_size=5)
