"""The prompted critics on real architectures with a few random weights, local and served."""

import shutil
from functools import cache

import numpy as np
import pytest
import torch
import transformers as hf
from numpy.testing import assert_allclose
from PIL import Image
from safetensors.torch import load_file, save_file

from tests import tiny_vlm
from tests.served_vlm import Served, Transformer
from tests.tiny_critics import tiny_siglip
from vla.critics.critic import Clip
from vla.critics.prompted.done import Prompted
from vla.critics.prompted.preferences import Preferences
from vla.critics.prompted.question import CHOICE_TOKENS, PromptImage, Question
from vla.critics.prompted.siglip import Siglip
from vla.errors import HoneError

EDGE = {"longest_edge": 32}
UNTILED = {"do_image_splitting": False, "size": EDGE, "max_image_size": EDGE}


def noise(count, instruction="stack the cups", seed=0):
    """Each frame has a tint of its own."""
    random = np.random.default_rng(seed)
    frames = random.random((count, 24, 40, 3)) * random.integers(256, size=(count, 1, 1, 3))
    return Clip(instruction, {"front": frames.astype(np.uint8)})


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    @cache
    def save(kind):
        """Its head has only the answers and the end to say, as if it had been trained to."""
        folder = tiny_vlm.save(kind, tmp_path_factory.mktemp(kind))
        vocabulary = hf.AutoTokenizer.from_pretrained(folder).get_vocab()
        model = hf.AutoModelForImageTextToText.from_pretrained(folder)
        if kind != "paligemma":  # Whose head is its embedding.
            rows = [vocabulary[word] for word in ("Yes", "No", "1", "2", "0", "<end_of_utterance>")]
            head = model.lm_head.weight.data
            head *= 0.01
            head[rows] = 0.3 * torch.randn(6, 16, generator=torch.Generator().manual_seed(0))
            # One feature is large at every token, and it favours those rows.
            model.get_input_embeddings().weight.data[:, 0] = 8
            head[rows, 0] = 5
        model.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="module")
def local(tiny):
    return cache(lambda kind="idefics3": Prompted(tiny(kind), device="cpu", batch_size=3).open())


@pytest.fixture(scope="module")
def served(tiny):
    @cache
    def load(kind="idefics3"):
        model = Transformer(tiny(kind), **UNTILED if kind == "idefics3" else {})
        if kind == "idefics3":
            model.processor.image_seq_len = 4
        return model

    return lambda *kind: Served(load(*kind))


@pytest.mark.parametrize("kind", ["idefics3", "llava", "paligemma"])
def test_a_padded_local_batch_replies_as_a_server_does_to_each_question(local, served, kind):
    a, b, c = map(PromptImage, noise(3).frames["front"])
    questions = [
        Question((a, b, "Done?"), 3),
        Question((c, "And is this very much longer one done?")),
        Question((b, a, "Has the robot stacked all the cups?"), 3),
        Question((c, c, "Well, is it?"), 3),
        Question((a, "Done?"), system="Be brief." if kind == "idefics3" else None),
    ]
    with served(kind) as server:
        theirs = dict(Prompted(url=server.url).open()(questions))
    ours = dict(local(kind)(questions))
    assert sorted(ours) == sorted(theirs) == list(range(5))
    for number, reply in ours.items():
        assert (reply.text, reply.cut) == (theirs[number].text, theirs[number].cut)
        (tokens, probabilities), expected = (
            zip(*r.top_tokens[:5], strict=True) for r in (reply, theirs[number])
        )
        assert tokens == next(expected)
        assert_allclose(probabilities, next(expected), rtol=1e-3)


@pytest.mark.parametrize(("kind", "settings"), [(Prompted, {}), (Preferences, {"margin": 0})])
def test_served_and_local_critics_agree(local, served, kind, settings):
    clips = [noise(4), noise(2, "put every one of the blocks into the bowl", 1)]
    with served() as server:
        theirs = np.concatenate(
            [a.progress for a in kind(url=server.url, **settings).build()(clips)]
        )
    ours = np.concatenate([a.progress for a in kind(**settings).critic(local())(clips)])
    assert np.ptp(ours) > 1e-3
    assert_allclose(ours, theirs, atol=1e-5, equal_nan=False)


@pytest.mark.long
def test_real_smolvlm_is_read_past_the_blank_that_it_puts_before_a_digit():
    image = PromptImage(np.full((64, 64, 3), (255, 0, 0), np.uint8))
    texts = ("What is 3 - 2? Answer with one digit.", "Is it red? Answer Yes or No.")
    model = Prompted(image_size=64, device="cpu").open()
    replies = dict(model([Question((image, text), CHOICE_TOKENS) for text in texts]))
    assert replies[0].text == " " + replies[0].top_tokens[0][0]
    assert replies[0].top_tokens[0][0].isdigit()
    assert {token for token, _ in replies[1].top_tokens[:2]} == {" Yes", " No"}


def test_questions_go_in_batches_and_each_image_is_encoded_once(local):
    model, batches, images = local()._model, [], []
    with (
        model.lm_head.register_forward_hook(lambda _, __, out: batches.append(len(out))),
        model.model.connector.register_forward_hook(lambda _, __, out: images.append(len(out))),
    ):
        Prompted().critic(local())([noise(7, seed=2)])
    assert (batches[::CHOICE_TOKENS], sum(images)) == ([3, 3, 1], 7)


def test_special_tokens_in_an_instruction_stay_text(local):
    model, seen = local(), []
    with model._model.get_input_embeddings().register_forward_hook(
        lambda _, given, __: seen.append(given[0][0].tolist())
    ):
        found = Prompted().critic(model)([noise(1, "<image> <end_of_utterance>")])
    assert found[0].readable.all()
    tokens = model._processor.tokenizer.convert_ids_to_tokens(seen[0])
    assert (tokens.count("<image>"), tokens.count("<end_of_utterance>")) == (4 * 4, 1)


def test_a_cache_does_not_outlive_the_weights(tiny, tmp_path):
    folder, clips = shutil.copytree(tiny("idefics3"), tmp_path / "model"), [noise(2)]
    config = Prompted(str(folder), cache=str(tmp_path / "cache"), device="cpu")
    before = config.build()(clips)[0].progress
    weights = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
    weights["lm_head.weight"][:, 1:] *= -1
    save_file(weights, folder / "model.safetensors")
    assert abs(config.build()(clips)[0].progress - before).min() > 0.01


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return tiny_siglip(tmp_path_factory.mktemp("siglip"))


def test_siglip_gives_the_lead_of_the_good_text_within_its_band(siglip):
    (folder, model, processor), clips = siglip, [noise(5), noise(3, "fold the towel", 1)]
    margins = []
    for clip in clips:
        texts = [f"done: {clip.instruction}", "a mess"]
        frames = [Image.fromarray(frame) for frame in clip.frames["front"]]
        inputs = processor(text=texts, images=frames, padding="max_length", return_tensors="pt")
        cosines = model(inputs["input_ids"], inputs["pixel_values"]).logits_per_image
        margins += (cosines[:, 0] - cosines[:, 1]).tolist()
    low, high = sorted(margins)[1], sorted(margins)[-2]
    critic = Siglip(folder, "done: {}", "a mess", (low, high), batch_size=3, device="cpu").build()
    found = critic(clips)
    assert [len(own.progress) for own in found] == [5, 3]
    expected = np.interp(margins, (low, high), (0, 1))
    assert_allclose(np.concatenate([own.progress for own in found]), expected, atol=1e-3)
    with pytest.raises(HoneError, match=r"tokens too long.*Shorten"):
        critic([noise(1, "and then " * 40)])


def test_siglip_keeps_its_margins_in_a_file(siglip, tmp_path):
    def margins_and_work(**changes):
        critic, seen = Siglip(siglip[0], cache=str(tmp_path / "cache"), **changes).build(), []
        critic._model.vision_model.register_forward_hook(lambda *_: seen.append(1))
        return critic.margins([noise(2)]).tolist(), len(seen)

    margins, work = margins_and_work()
    assert (work, margins_and_work(band=(0, 1))) == (1, (margins, 0))
    assert margins_and_work(bad="a mess")[0] != margins


def test_a_model_of_the_wrong_kind_is_refused(tiny, siglip):
    with pytest.raises(HoneError, match=r"Set critic\.model"):
        Prompted(siglip[0]).build()
    with pytest.raises(HoneError, match=r"Set critic\.model"):
        Siglip(tiny("idefics3")).build()
    with pytest.raises(HoneError, match=r"critic\.image_size must be a multiple of 16"):
        Prompted(tiny("idefics3"), image_size=40).build()
