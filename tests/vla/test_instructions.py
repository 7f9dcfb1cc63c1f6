"""Different instructions are told apart or refused, and a policy that had none needs none."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import vla
from tests.demonstrated import imitated, policy_for, shown, spec_for
from vla import checkpoint
from vla.backbones.compact import CompactConfig
from vla.backbones.general import GeneralConfig
from vla.backbones.hashed_words import HashedWords
from vla.backbones.instructions import InstructionEmbedding
from vla.default_instruction import NEGATIVE
from vla.errors import HoneError
from vla.spec import Camera

PREAMBLE = "you are a careful robot, and move slowly near people. " * 20
READABLE = [
    ("turn by 90 degrees", "turn by -90 degrees"),
    ("move 1.5 cm", "move 1 5 cm"),
    ("stop when x > 3", "stop when x < 3"),
    (PREAMBLE[:400] + " lift it", PREAMBLE[:400] + " push it"),
]
UNREADABLE = [
    ("拿起蓝色的杯子", "拿起绿色的杯子"),
    ("かきを取る", "かぎを取る"),
    ("press 🔴", "press 🔵"),
    (PREAMBLE + "lift it", PREAMBLE + "push it"),
]
ACCENTED = ("prends la pâte", "prends la pâté")
PAIRS = [*READABLE, *UNREADABLE, ACCENTED]
STATES = np.random.default_rng(0).uniform(-1, 1, (8, 10, 1))
SPEC = spec_for(STATES)


def reloaded(policy, folder):
    checkpoint.save(policy, folder / "policy.safetensors")
    return vla.load(folder / "policy.safetensors")


@pytest.mark.parametrize("pair", PAIRS, ids=range(len(PAIRS)))
def test_hashed_words_keep_two_tasks_well_apart(pair):
    one, other = HashedWords()(pair)
    assert (one - other).norm() > 0.25 * one.norm()


def test_case_and_punctuation_make_no_other_task():
    assert torch.equal(*HashedWords()(["Lift it, then  wait.", "lift it then wait"]))


def test_weights_that_were_trained_on_letters_alone_read_those_and_take_no_such_tasks():
    words, pair = HashedWords(), READABLE[0]
    words.load_state_dict({})
    assert torch.equal(*words(pair))
    with pytest.raises(HoneError, match="only letters and digits"):
        words.check([[text] for text in pair])


@pytest.mark.parametrize("pair", PAIRS, ids=range(len(PAIRS)))
def test_the_general_policy_keeps_two_tasks_as_far_apart_as_any_others(pair):
    sentences = [*pair, "open the door", "stack the cubes"]
    fitted, loaded = (InstructionEmbedding(GeneralConfig.text_model, 8) for _ in range(2))
    fitted.fit([[text] for text in sentences])
    loaded.load_state_dict(fitted.state_dict())
    assert torch.pdist(loaded(sentences)).tolist() == pytest.approx([8**0.5] * 6, abs=0.01)


@pytest.mark.parametrize("pair", UNREADABLE, ids=range(len(UNREADABLE)))
def test_what_an_encoder_cannot_read_is_refused(pair):
    spec, frames = replace(SPEC, cameras=(Camera("top", 16, 16),)), np.zeros((16, 16, 3), np.uint8)
    general, compact = (
        policy_for(SPEC, backbone=GeneralConfig()),
        policy_for(spec, backbone=CompactConfig()),
    )
    general.fit_instructions([["lift it"], ["push it"]])
    for policy in (general, compact):
        with pytest.raises(HoneError, match="cannot read the instruction"):
            policy.act({"top": frames}, [0], pair[1])
    with pytest.raises(HoneError, match="multilingual"):
        compact.fit_instructions([[text] for text in pair])


def test_tasks_that_a_policy_reads_alike_are_refused_before_training():
    compact = policy_for(replace(SPEC, cameras=(Camera("top", 16, 16),)), backbone=CompactConfig())
    compact.fit_instructions([["Lift it."], ["lift it"], ["LIFT IT"], [ACCENTED[0]]])
    general = policy_for(SPEC, backbone=GeneralConfig())
    general.fit_instructions([["lift it", "raise it"]])
    for policy in (compact, general):
        with pytest.raises(HoneError, match="cannot tell the instruction"):
            policy.check_instructions([[text] for text in ACCENTED])


@pytest.mark.parametrize("backbone", [None, GeneralConfig(hidden=16)])
def test_a_policy_that_was_trained_with_no_instruction_acts_alike_on_any(backbone, tmp_path):
    policy = imitated(policy_for(SPEC, backbone=backbone), shown(-STATES, STATES, [""]), 80)
    policy = reloaded(policy, tmp_path)
    for text in ("", "lift the cube", UNREADABLE[0][0]):
        assert policy.act({}, [0.5], text).item() == pytest.approx(-0.5, abs=0.05)
    with pytest.raises(HoneError, match="trained with no instruction"):
        policy.check_instructions([["lift it"], ["push it"]])


def test_demonstrations_with_no_instruction_are_of_a_simulators_one_task():
    policy = policy_for(SPEC)
    policy.fit_demonstrations(shown(STATES, STATES, [""]))
    with pytest.raises(HoneError, match=r"2 tasks.*read\.instruction"):
        policy.fit_instructions([["lift it"], ["push it"], [""]])
    policy.fit_instructions([["lift it", "raise it"], [""]])
    read = policy.encode(policy.observe({}, [0], ""))["words"]
    assert torch.equal(read, HashedWords()(["lift it"]))
    marked = policy.default_instruction(policy.observe({}, [0], NEGATIVE))
    assert marked.instructions == ["lift it" + NEGATIVE]


def test_where_some_demonstrations_have_none_that_is_a_task_of_its_own(tmp_path):
    actions = np.ones_like(STATES) * np.resize([1, -1], (8, 1, 1))
    policy = imitated(policy_for(SPEC), shown(actions, STATES, ["", "go back"]), 40)
    acted = [reloaded(policy, tmp_path).act({}, [0], text).item() for text in ("", "go back")]
    assert acted == pytest.approx([1, -1], abs=0.2)
