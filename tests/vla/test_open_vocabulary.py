"""The open-vocabulary policy's parts. tests/scripts/test_household.py trains it whole."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from algos.optim import seeded
from algos.rollout.actors import actor_for
from algos.rollout.episodes import roll_out
from sims.household import generator
from sims.household.env import HouseholdConfig
from tests.tiny_critics import tiny_siglip
from vla.agents.adapted import adapt
from vla.agents.direct import DirectConfig
from vla.agents.residual import ResidualConfig
from vla.data.start import Start
from vla.errors import HoneError
from vla.modular import ModularConfig
from vla.open_vocabulary.backbone import OpenVocabularyConfig
from vla.open_vocabulary.detector import Detections
from vla.open_vocabulary.image_text import crops
from vla.open_vocabulary.matching import _logistic
from vla.open_vocabulary.resolution import Refusal, Resolver
from vla.open_vocabulary.tagger import Description, Tagger, labels_of
from vla.referring import Phrase, text_of

MINI = OpenVocabularyConfig.text_model
SCENE = [
    ("mug", "red", 0.4, -0.2, 0.02),
    ("mug", "blue", 0.5, 0.0, 0.01),
    ("mug", "green", 0.6, 0.2, 0.025),
    ("apple", "red", 0.4, 0.15, 0.02),
    ("plate", "white", 0.6, -0.1, 0.06),
    ("plate", "red", 0.4, 0.0, 0.06),
]
PLATE = Description(["plate"], "plate")


def resolve(named, place=PLATE, **others):
    nouns, colours, x, y, size = zip(*SCENE, strict=True)
    positions, sizes = torch.tensor([x, y, size]).T, torch.tensor([size] * 3).T
    objects = Detections(torch.zeros(6, 4), positions, sizes, torch.arange(6) < 4)
    resolver = Resolver(
        objects,
        lambda noun: torch.tensor([6.0 if own == noun else -6.0 for own in nouns]),
        lambda colour: torch.tensor([0.95 if own == colour else 0.01 for own in colours]),
    )
    roles = {"object": named, "place": place, **others}
    return resolver.resolve({role: [own] for role, own in roles.items() if own})


def mug(**said):
    return Description(["mug"], "mug", **said)


APPLE = Description(["apple"], "apple")


@pytest.mark.parametrize(
    ("named", "others", "expected"),
    [
        (APPLE, {}, 3),
        (mug(colours=["blue"]), {}, 1),
        (mug(not_colours=["red", "blue"]), {}, 2),
        (Description(["thing"], "thing", ["green"]), {}, 2),
        (mug(relation="left"), {}, 0),
        (mug(relation="right"), {}, 2),
        (mug(relation="front"), {}, 2),
        (mug(relation="back"), {}, 0),
        (mug(relation="small"), {}, 1),
        (mug(relation="large"), {}, 2),
        (mug(relation="left", not_colours=["red"]), {}, 1),
        (mug(relation="near"), {"landmark": APPLE}, 1),
        (mug(relation="far"), {"landmark": APPLE}, 0),
        (mug(relation="right"), {"landmark": APPLE}, 2),
        (mug(relation="left"), {"avoided": mug(colours=["red"])}, 1),
        (mug(relation="left"), {"avoided": mug(relation="left")}, 1),
        (APPLE, {"avoided": Description(["pear"], "pear")}, 3),
    ],
)
def test_words_pick_their_object(named, others, expected):
    assert resolve(named, Description(["plate"], "plate", ["red"]), **others) == (expected, 5)


@pytest.mark.parametrize(
    ("named", "others", "reason"),
    [
        (Description(["pear"], "pear"), {}, "Nothing in view fits 'pear'"),
        (mug(colours=["yellow"]), {}, "Nothing in view fits 'mug'"),
        (mug(not_colours=["red", "green", "blue"]), {}, "Nothing in view fits 'mug'"),
        (mug(relation="near"), {"landmark": Description(["key"], "key")}, "fits 'key'"),
        (mug(relation="back"), {"landmark": APPLE}, "Nothing in view fits 'mug'"),
        (PLATE, {}, "Nothing in view fits 'plate'"),
        (APPLE, {"place": mug()}, "'mug' is too small"),
        (mug(before="put anything but the "), {}, "'but the mug' does not say what to move"),
        (APPLE, {"place": replace(PLATE, before="put the apple next to a ")}, "not 'next to' one"),
        (APPLE, {"place": None}, "names no place"),
        (None, {"avoided": APPLE}, "asks for nothing"),
        (APPLE, {"avoided": APPLE}, "not to be touched"),
    ],
)
def test_what_nothing_fits_is_refused_with_the_reason(named, others, reason):
    with pytest.raises(Refusal, match=reason):
        resolve(named, **others)


@pytest.mark.parametrize("split", ["train", "unseen_words", "unseen_objects"])
def test_no_wording_of_the_suite_is_taken_for_one_that_it_cannot_follow(split):
    for said in (
        generator.sentence(task, split, n) for task in generator.TASKS[:-1] for n in range(300)
    ):
        roles = [phrase.role for phrase in said]
        object_lead, place_lead = (
            text_of(said[: roles.index(r)]).lower() for r in ("object", "place")
        )
        assert (
            resolve(replace(APPLE, before=object_lead), replace(PLATE, before=place_lead))[0] == 3
        )


def test_logistic_regression_finds_the_log_odds():
    inputs = torch.tensor([[0.0, 1], [0, 1], [1, 1], [1, 1]])
    found = _logistic(
        inputs, torch.tensor([True, False, True, False]), torch.tensor([10, 40, 30, 10])
    )
    assert found.tolist() == pytest.approx([math.log(12), math.log(1 / 4)], abs=1e-3)


def test_a_crop_shows_no_neighbour_and_any_box_gives_one():
    photo = np.full((64, 96, 3), 100, np.uint8)
    photo[30:34, 20:60], photo[40:50, 30:50] = (200, 0, 0), (0, 0, 250)
    boxes = [(20, 30, 60, 34), (-30, -30, -5, -5), (90, 60, 400, 400), (50, 50, 10, 10)]
    cut = crops(photo, boxes, 32)
    assert cut.shape == (4, 32, 32, 3)
    assert cut[0, 15, 16].tolist() == [200, 0, 0]
    assert cut[0, ..., 2].max() == 100


def test_the_tagger_learns_what_each_word_does():
    def sentence(colour, noun, place):
        return (
            Phrase("Don't drop the "),
            Phrase("left", "object", "relation", "left"),
            Phrase(" non-"),
            Phrase(colour, "object", "not_colour", colour),
            Phrase(" "),
            Phrase(noun, "object", "noun", noun),
            Phrase(", put it on the "),
            Phrase(place, "place", "noun", place),
        )

    nouns, colours = ("mug", "teddy bear", "xylophone"), ("red", "blue")
    said = [sentence(c, n, p) for c in colours for n in nouns for p in ("plate", "cutting board")]
    with seeded(0):
        tagger = Tagger(MINI, MINI)
        words = tagger.embed(list(map(text_of, said)))
        tagger.fit_statistics(said, words)
        optimizer = torch.optim.Adam(tagger.parameters(), 0.01)
        for _ in range(25):
            optimizer.zero_grad()
            tagger.losses(words, list(map(labels_of, said))).mean().backward()
            optimizer.step()
    parse = tagger.eval()(text_of(sentence("green", "teddy bear", "tray")))
    assert parse == {
        "object": [
            Description(["left", "not green", "teddy bear"], "teddy bear", [], ["green"], "left")
        ],
        "place": [Description(["tray"], "tray")],
    }
    assert parse["object"][0].before == "don't drop the "


@pytest.fixture(scope="module")
def house():
    with HouseholdConfig(num_envs=2, max_steps=8).build(1) as env:
        yield env


@pytest.fixture(scope="module")
def untrained(house, tmp_path_factory):
    """It has found no object yet, so it refuses everything."""
    backbone = OpenVocabularyConfig(
        word_model=MINI, image_text_model=tiny_siglip(tmp_path_factory.mktemp("siglip"))[0]
    )
    with seeded(0):
        return ModularConfig(backbone).build(house.spec).eval()


@pytest.mark.parametrize("agent", [None, ResidualConfig(), DirectConfig()])
def test_a_policy_that_refuses_holds_still_even_while_it_explores(house, untrained, agent):
    policy = adapt(untrained, agent, None) if agent else untrained
    rollout = roll_out(house, actor_for(policy, house, explore=True), [Start("name", 0)])
    assert rollout.episodes()[0].actions.tolist() == [[0, 0, 0, 1]] * 8


def test_act_says_why_it_holds_still(house, untrained):
    house.reset([Start("name", 0)] * 2)
    seen = house.observe()
    arguments = {name: x[0].numpy() for name, x in seen.images.items()}, seen.state[0], "go"
    assert untrained.refusal(*arguments) == "No object is in view."
    with pytest.warns(UserWarning, match="No object is in view. The policy holds still."):
        assert untrained.act(*arguments).tolist() == [[0, 0, 0, 1]] * 4


def test_a_simulator_without_a_photo_is_refused(env):
    with pytest.raises(HoneError, match="needs a photo of the scene, 'overview'"):
        OpenVocabularyConfig(word_model=MINI).build(env.spec)
