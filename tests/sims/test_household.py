"""The household suite: its shapes, its generated scenes and sentences, and its Env."""

import math
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from sims.household import catalog, generator, shapes, vocabulary
from sims.household.env import HouseholdConfig
from sims.household.generator import LOOSE_COUNT, TASKS
from sims.mujoco import render
from tests.conformance import conform
from vla.data.start import Start
from vla.errors import HoneError
from vla.referring import text_of

SPLITS = ("train", "unseen_words", "unseen_objects")


@pytest.fixture(scope="module")
def house():
    with HouseholdConfig(tasks=TASKS, num_envs=8).build(1) as env:
        yield env


def problems(split, count=40):
    return [(task, generator.draw(task, split, seed)) for task in TASKS for seed in range(count)]


def volume(shape):
    """Positive only if the surface is closed and faces outwards."""
    return np.linalg.det(shape.at(3, -2, 5).triangles).sum() / 6


def polygon(radius, sides):
    return sides * radius**2 * math.sin(2 * math.pi / sides) / 2


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (shapes.box(1, 2, 3), 48),
        (shapes.box(1, 2, 3).turned(20, 30, 40).at(5).mirrored(), 96),
        (shapes.cylinder(2, 1, 4), 3 * polygon(2, 12)),
        (shapes.lathe((0, 0), (2, 0), (0, 3)), polygon(2, 12)),
        (shapes.tube([(0, 0), (3, 4), (6, 8)], 0.5), 10 * polygon(0.5, 6)),
        (shapes.ball(1, 2, 3, sides=600), 8 * math.pi),
    ],
)
def test_shapes_have_their_volumes(shape, expected):
    assert volume(shape) == pytest.approx(expected, rel=1e-3)


def test_there_are_over_forty_kinds_to_train_on_and_each_fits_the_gripper():
    assert len(catalog.TRAINED) >= 40
    assert {*catalog.LOOSE, *catalog.FLOORS} == set(vocabulary.NOUNS)
    assert catalog.PAINTED ^ set(catalog.MAIN_COLOURS) == set(vocabulary.NOUNS)
    for kind in catalog.LOOSE:
        geometry = catalog.geometry(kind)
        points = np.concatenate(list(geometry.surfaces.values())).reshape(-1, 3)
        assert len(geometry.surfaces) <= 4
        assert (np.abs(points) <= geometry.half + 1e-9).all(), kind
        assert (2 * geometry.half <= catalog.LARGEST + 1e-9).all(), kind
        assert points[:, 2].min() == pytest.approx(-geometry.half[2])


def meant(problem, role, among):
    """The objects that fit a role's words, by their plain meaning."""
    found, sizes = set(among), [not item.small for item in problem.items]
    phrases = [phrase for phrase in problem.sentence if phrase.role == role]
    for phrase in phrases:
        if phrase.kind == "noun":
            found = {n for n in found if problem.items[n].kind == phrase.meaning}
        elif phrase.kind != "relation":
            has = phrase.kind == "colour"
            found = {n for n in found if (problem.items[n].colour == phrase.meaning) == has}
    for relation in {phrase.meaning for phrase in phrases if phrase.kind == "relation"}:
        marks = meant(problem, "landmark", range(LOOSE_COUNT)) if role == "object" else ()
        x, y = (np.array(problem.poses) - (problem.poses[min(marks)] if marks else 0)).T[:2]
        away = np.hypot(x, y)
        degree = {"left": -y, "right": y, "front": x, "back": -x, "near": -away, "far": away}
        degree = (degree | {"large": sizes, "small": np.logical_not(sizes)})[relation]
        found = {n for n in found if degree[n] == max(degree[m] for m in found)}
        assert len(marks) <= 1
    return found if phrases else set()


@pytest.mark.parametrize("split", SPLITS)
def test_every_instruction_picks_out_one_object_and_one_place(split):
    for task, problem in problems(split):
        loose = range(LOOSE_COUNT)
        avoided = meant(problem, "avoided", loose)
        said = text_of(problem.sentence)
        assert meant(problem, "object", loose) - avoided == ({0} if problem.possible else set()), (
            said
        )
        assert problem.possible == (task != "absent")
        assert problem.avoided == (task == "avoid")
        assert task != "avoid" or avoided == {1}
        assert task == "absent" or meant(problem, "place", (4, 5)) == {4}, said


def test_training_never_has_a_held_out_object_word_or_pairing():
    tables = (vocabulary.NOUNS, vocabulary.COLOUR_WORDS, vocabulary.RELATIVE_TO)
    held = {word for table in tables for words in table.values() for word in words.held_out}
    held |= {word for kind in catalog.HELD_OUT for word in vocabulary.NOUNS[kind].trained}
    for _, problem in problems("train", 150):
        assert not held & {phrase.text for phrase in problem.sentence}
        for item in problem.items:
            assert item.kind not in catalog.HELD_OUT
            assert not (item.colour and catalog.is_held_out(item.kind, item.colour))
        for phrase in problem.sentence:
            if phrase.role == "object" and phrase.kind == "relation":
                assert not catalog.is_held_out(problem.items[0].kind, phrase.meaning)


def test_every_sentence_of_unseen_words_has_a_word_or_a_pair_that_training_lacks():
    def pairs(sentence):
        words = re.findall(r"\w+", text_of(sentence))
        return set(pairwise(words))

    known = set().union(
        *(pairs(generator.sentence(t, "train", n)) for t in TASKS for n in range(1500))
    )
    for task, problem in problems("unseen_words"):
        assert task == "absent" or pairs(problem.sentence) - known, text_of(problem.sentence)


def test_a_held_out_object_cannot_be_found_by_elimination():
    for task, problem in problems("unseen_objects"):
        new = [item.kind in catalog.HELD_OUT for item in problem.items]
        assert task == "absent" or (new[0] and sum(new) >= 2)


def test_it_conforms():
    with HouseholdConfig(num_envs=3).build(1) as env:
        conform(env, may_skip=["run_on", "snapshots", "official_starts", "scenes"])


def test_the_expert_succeeds_and_holds_still_where_nothing_fits(house):
    starts = [Start(task, seed) for seed in range(4) for task in TASKS]
    rollout = roll_out(house, ExpertActor(house), starts)
    assert rollout.outcome["success"].all()
    assert len(set(rollout.instructions)) == len(starts)
    still = ~rollout.outcome["actions"][..., :3].flatten(1).any(1)
    assert still.tolist() == [start.task == "absent" for start in starts]


def test_moving_where_nothing_fits_and_touching_what_is_forbidden_both_fail(house):
    house.reset([Start("absent", 0), *(Start("avoid", n) for n in range(7))])
    done = torch.zeros(8, dtype=torch.bool)
    for step in range(house.max_steps):
        world = house.tabletop.reading.world
        motion = world.position[:, 1] - world.tool_position
        motion[:, 2] += 0.1 * (motion[:, :2].norm(dim=-1) > 0.01)
        result = house.step(torch.cat([motion, torch.zeros(8, 1)], -1)[:, None])
        done |= (result.terminated | result.truncated)[:, 0]
        assert not result.success.any()
        assert step != 30 or done.tolist() == [False] + [True] * 7


def test_the_photo_is_of_the_first_moment_in_any_env(house):
    house.reset([Start("name", n % 3) for n in range(8)])
    first = house.observe()
    for _ in range(12):
        house.step(house.expert()[:, None])
    later = house.observe()
    assert later.images["overview"].equal(first.images["overview"])
    assert not later.images["front"].equal(first.images["front"])
    house.reset([Start("name", 1)], torch.arange(8) == 6)
    photos = house.observe().images["overview"]
    assert photos[6].equal(photos[1])
    assert not photos[0].equal(photos[1])


def test_the_boxes_hold_all_that_the_photo_shows_and_little_else(house):
    house.reset([Start("colour", n) for n in range(8)])
    photos, labels = (
        house.observe().images["overview"],
        house.objects(torch.ones(8, dtype=torch.bool)),
    )
    for photo, boxes in zip(photos, labels.boxes, strict=True):
        shown = (photo != photo.flatten(0, 1).median(0).values).any(-1)
        for left, top, right, bottom in boxes.round().clamp(min=1).long().tolist():
            assert shown[top:bottom, left:right].float().mean() > 0.15
        for left, top, right, bottom in boxes.round().long().tolist():
            shown[max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2] = False
        assert shown.sum() < 10


def test_swapped_meshes_are_drawn_as_mujocos_own_renderer_draws_them(house, monkeypatch):
    starts = [Start("size", n) for n in range(8)]
    house.reset(starts)
    monkeypatch.setattr(render, "is_plain", lambda *_, **__: False)
    with HouseholdConfig(num_envs=8).build(1) as other:
        other.reset(starts)
        for name, theirs in other.observe().images.items():
            apart = (theirs.float() - house.observe().images[name]).abs()
            assert apart.mean() < 1, name


def test_a_given_instruction_replaces_the_generated_one(house):
    said = [None, house.tasks[0].instruction, "put the mug: on the plate"]
    house.reset([Start("name", 0, instruction=words) for words in said], torch.arange(8) < 3)
    own = text_of(generator.draw("name", "train", 0).sentence)
    assert house.observe(images=False).instructions[:3] == [own, own, said[2]]


def test_the_test_splits_are_refused_for_training():
    splits = HouseholdConfig().splits()
    assert list(splits) == ["unseen_words", "unseen_objects", "absent"]
    assert not splits["unseen_words"].splits()
    assert not replace(HouseholdConfig(), test_splits=False).splits()
    with pytest.raises(HoneError, match="held out for evaluate"):
        splits["unseen_objects"].require_trainable()
