import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from algos.evaluation import held_out
from tests.toys import point_policy
from vla.backbones.compact import CompactConfig
from vla.backbones.text import SentenceEncoder, sentence_encoder
from vla.errors import HoneError
from vla.modular import ModularConfig
from vla.policy import Policy


@pytest.fixture
def policy(env) -> Policy:
    return ModularConfig().build(env.spec).eval()


@pytest.fixture
def seen(env):
    env.reset(held_out(env.tasks, env.num_envs, 0))
    return env.observe()


def arrays(seen, row=0):
    images = {name: image[row].numpy() for name, image in seen.images.items()}
    return {"images": images, "state": seen.state[row].numpy(), "instruction": "lift the red cube"}


def test_a_draw_is_scored_again_as_it_was_when_drawn(policy, seen):
    encoded = policy.encode(seen)
    sample = policy.sample(encoded, 10 * torch.randn(12, *policy.noise_shape), explore=True)
    score = policy.score(encoded, sample.trace)
    assert sample.actions.shape == score.entropy.shape == (12, 4, 4)
    assert_close(score.log_prob, sample.log_prob)
    assert sample.actions[..., :3].abs().max().item() == pytest.approx(0.04)


def test_the_gaussian_has_the_density_and_entropy_known_on_paper():
    policy, encoded = point_policy(chunk=1, std=0.5), {"state": torch.zeros(1, 2)}
    sample = policy.sample(encoded, torch.tensor([[[0.0, 2.0]]]), explore=True)
    peak = -math.log(0.5 * math.sqrt(2 * math.pi))
    assert sample.log_prob.ravel().tolist() == pytest.approx([peak, peak - 2])
    assert policy.score(encoded, sample.trace).entropy[0, 0, 0].item() == pytest.approx(0.5 - peak)


def test_plain_arrays_give_what_a_batch_gives(policy, seen):
    noise = torch.randn(12, *policy.noise_shape)
    batch = policy.sample(policy.encode(seen), noise, explore=False).actions.detach()
    given = arrays(seen, 7) | {"instruction": seen.instructions[7]}
    assert_close(policy.act(**given), batch[7].numpy())


@pytest.mark.parametrize("changed", ["front", "wrist", "state", "instruction"])
def test_every_input_reaches_the_action(policy, seen, changed):
    given, other = arrays(seen), arrays(seen, 1)
    first = policy.act(**given)
    assert np.array_equal(policy.act(**given), first)
    if changed in given["images"]:
        given["images"][changed] = other["images"][changed]
    else:
        given[changed] = other["state"] if changed == "state" else "lift the blue cube"
    assert not np.array_equal(policy.act(**given), first)


def test_a_state_dimension_that_was_constant_in_training_changes_nothing_later():
    policy = point_policy()
    policy.fit_statistics(torch.tensor([[0.0, 0.3], [1.0, 0.3]]), torch.zeros(2, 2))
    assert np.array_equal(policy.act({}, [0.5, 0.3], "go"), policy.act({}, [0.5, 1e4], "go"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": {"front": np.zeros((64, 64, 3), np.uint8)}}, "lacks the camera 'wrist'"),
        ({"images": {"front": np.zeros((3, 64, 64), np.uint8)}}, r"uint8 of shape \(64, 64, 3\)"),
        ({"images": {"front": np.zeros((64, 64, 3))}}, "not float64"),
        ({"state": np.zeros(7)}, r"8 finite numbers \(tool_position\[3\] in m"),
        ({"state": np.full(8, np.nan)}, "8 finite numbers"),
        ({"instruction": " "}, "instruction must be some text"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(policy, seen, change, message):
    with pytest.raises(HoneError, match=message):
        policy.act(**arrays(seen) | change)


def test_a_sentence_is_encoded_once(policy, seen):
    calls = []
    model = sentence_encoder(CompactConfig.text_model)._model
    with model.register_forward_hook(lambda *_: calls.append(1)):
        for _ in range(2):
            policy.encode(replace(seen, instructions=["said here only", "and this too"] * 6))
    assert len(calls) == 2


def test_a_text_model_that_is_not_there_is_explained(tmp_path):
    with pytest.raises(HoneError, match="Cannot load the sentence encoder"):
        sentence_encoder(str(tmp_path))


def test_a_text_model_that_is_cut_off_is_explained(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert", "num_hidden_layers": 1}')
    (tmp_path / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(HoneError, match="Cannot load the sentence encoder"):
        sentence_encoder(str(tmp_path))


def test_a_copy_of_the_text_model_stands_in_for_its_name(tmp_path, monkeypatch):
    usual = sentence_encoder(CompactConfig.text_model)
    for part in (usual._model, usual._tokenizer):
        part.save_pretrained(tmp_path / "copy")
    monkeypatch.setenv("HONE_TEXT_MODEL", str(tmp_path / "copy"))
    assert_close(SentenceEncoder(str(tmp_path / "moved"))(["hello"]), usual(["hello"]))


@pytest.mark.gpu
def test_a_gpu_acts_as_the_cpu_does(policy, seen):
    on_cpu = policy.act(**arrays(seen))
    assert_close(policy.cuda().act(**arrays(seen)), on_cpu, atol=1e-3, rtol=0)


def test_sentences_that_are_read_ahead_mean_what_they_do_alone():
    sentences = ["lift the cube", "push the cube", "put the red cube on the white plate", "go"]
    alone, ahead = (SentenceEncoder(CompactConfig.text_model) for _ in range(2))
    ahead.read_ahead(sentences)
    ahead._model = None  # So that it cannot read them again.
    torch.testing.assert_close(ahead(sentences), alone(sentences), atol=1e-4, rtol=0)
