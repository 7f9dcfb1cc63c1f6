"""The prompted critics' arithmetic and prompts, through a server whose answers are known."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from scripts import cli
from tests.served_vlm import Said, Served, brightness, grey
from vla.critics.critic import Clip
from vla.critics.metrics import voc
from vla.critics.prompted import parsing
from vla.critics.prompted.cache import LRUCache
from vla.critics.prompted.done import Prompted
from vla.critics.prompted.pairs import Pairs
from vla.critics.prompted.preferences import Preferences
from vla.critics.prompted.question import VLMReply
from vla.critics.prompted.siglip import Siglip
from vla.errors import HoneError

NAN = math.nan


@pytest.fixture
def server():
    with Served() as served:
        yield served


def started(server, kind, answer=None, **settings):
    """A critic that has made its trial, which the server then forgets."""
    server.answer = answer or server.answer
    critic = kind(url=server.url, **settings).build()
    server.chats.clear()
    return critic


def by_levels(answers, otherwise="0"):
    """Says what `answers` has for the greys of the images."""
    return lambda chat: Said(answers.get(brightness(chat), otherwise))


@pytest.mark.parametrize(
    ("top_tokens", "value"),
    [
        ([("Yes", 0.3), (" yes", 0.1), ("No", 0.1), ("The", 0.5)], 0.8),
        ([("\u2581True", 0.2), ("\u0120false", 0.6)], 0.25),
        ([("1", 0.45), ("0", 0.05)], 0.9),
        ([("No", 0.9)], 0),
        ([("Yes", 0.03), ("No", 0.01), ("Sorry", 0.96)], NAN),
        ([("Yesterday", 0.5), ("Not", 0.5)], NAN),
        ([], NAN),
    ],
)
def test_answers_are_weighed_by_their_probabilities(top_tokens, value):
    assert_allclose(parsing.expected(VLMReply("Yes", top_tokens), parsing.YES_OR_NO), value)


@pytest.mark.parametrize(
    ("texts", "value"),
    [
        (["Yes", " yes.", "**Yes**, it is", "<think>No.</think>1", "<done>1</done>"], 1),
        (["No\nThe cup is there.", "False", "0"], 0),
        (["", "No idea", "0.5", "1,000", "10", "Maybe", "<think>Yes."], NAN),
    ],
)
def test_an_answer_in_words_must_stand_alone(texts, value):
    assert_allclose(
        [parsing.first_answer(VLMReply(text), parsing.YES_OR_NO) for text in texts], value
    )


@pytest.mark.parametrize(
    ("texts", "value"),
    [
        (["25", "+25%", " 25.0.", "Score: 25", "<think>90?</think><score>+25</score>"], 0.25),
        (["-12.5", "\u221212.5 %", "- 12.5"], -0.125),
        (["-100", "-300"], -1),
        (["0", "-0"], 0),
        (["", "101", "10 or 20", "10-20", "Picture 2", "nan", "1e1", "<think>25"], NAN),
    ],
)
def test_a_share_is_one_signed_number(texts, value):
    assert_allclose([parsing.signed_fraction(VLMReply(text), 100) for text in texts], value)


def test_a_number_that_was_cut_short_is_not_read():
    assert parsing.signed_fraction(VLMReply("0.5"), 1) == 0.5
    assert math.isnan(parsing.signed_fraction(VLMReply("0.5", cut=True), 1))


def test_progress_is_the_probability_of_done(server):
    first, second = started(server, Prompted)([grey(0, 51, 204), grey(255)])
    assert_allclose(first.progress, [0, 0.2, 0.8], rtol=1e-6)
    assert_allclose(first.done, first.progress)
    assert_allclose(second.progress, [1])


@pytest.mark.parametrize(
    ("frames", "shown"),
    [
        (1, [(0,), (1,), (2,), (3,), (4,)]),
        (3, [(0, 0, 0), (0, 0, 1), (0, 1, 2), (0, 2, 3), (0, 2, 4)]),
    ],
)
def test_each_frame_comes_last_after_as_many_earlier_ones(server, frames, shown):
    started(server, Prompted, frames=frames)([grey(*range(5))])
    assert sorted(map(brightness, server.chats)) == shown


def test_a_blank_before_a_digit_is_passed_over(server):
    said = Said(" 1", {" ": 0.99, "0": 0.01}, later=[{"1": 0.6, "0": 0.2}])
    assert_allclose(started(server, Prompted, lambda chat: said)([grey(0)])[0].done, [0.75])


def test_the_chosen_camera_arrives_to_the_bit(server):
    frames = np.random.default_rng(0).integers(256, size=(2, 1, 6, 10, 3), dtype=np.uint8)
    clip = Clip("wave", {"front": frames[0], "wrist": frames[1]})
    critic = started(server, Prompted, camera="wrist", frames=1)
    critic([clip])
    assert np.array_equal(server.chats[0].images, frames[1])
    with pytest.raises(HoneError, match="no camera 'wrist'"):
        critic([grey(0)])


def test_an_unreadable_frame_is_nan_and_is_asked_again(server):
    critic, honest = started(server, Prompted, frames=1), server.answer
    server.answer = lambda c: Said("I", {"I": 1}) if brightness(c) == (102,) else honest(c)
    (found,) = critic([clip := grey(51, 102, 153)])
    assert_allclose(found.progress, [0.2, NAN, 0.6], rtol=1e-6)
    assert found.readable.tolist() == [True, False, True]
    server.answer = honest
    assert_allclose(critic([clip])[0].progress, [0.2, 0.4, 0.6], rtol=1e-6)
    assert len(server.chats) == 4


def test_steps_are_shares_of_what_remains(server):
    steps = {(0, 1): "20", (1, 2): "+25", (2, 3): "-10", (3, 4): "50%"}
    critic = started(server, Pairs, by_levels(steps))
    found, still = critic([grey(*range(5)), grey(0, 0, 1, 1)])
    assert_allclose(found.progress, [0, 0.2, 0.4, 0.34, 0.67], rtol=1e-6)
    assert voc(found.progress) == pytest.approx(0.9)
    assert_allclose(still.progress, [0, 0, 0.2, 0.2], rtol=1e-6)
    assert (len(server.chats), found.done, critic.threshold) == (4, None, None)


def test_an_unreadable_step_is_bridged(server):
    steps = {(0, 1): "20", (1, 2): "Hmm", (2, 3): "99", (1, 3): "50", (3, 4): "50"}
    (found,) = started(server, Pairs, by_levels(steps))([grey(*range(5))])
    assert_allclose(found.progress, [0, 0.2, NAN, 0.6, 0.8], rtol=1e-6)


@pytest.mark.parametrize("kind", [Prompted, Pairs, Preferences])
def test_a_model_that_only_babbles_gives_no_number_at_all(server, kind):
    critic = started(server, kind, lambda chat: Said("Well", {"Well": 1}))
    assert_allclose(critic([grey(1, 1, 2, 3)])[0].progress, [NAN] * 4)


def test_a_model_that_only_babbles_is_not_asked_every_pair(server):
    started(server, Pairs, by_levels({}, "Well"))([grey(*range(40))])
    assert len(server.chats) < 2 * 40


def test_a_released_critic_gets_its_own_prompts(server, tmp_path):
    (file := tmp_path / "score.txt").write_text("A: <image>\nB: <image>\n<task> {} </task> <s>\n")
    answers = by_levels({(0, 9): "+4", (9,): "1"})
    critic = started(
        server,
        Pairs,
        answers,
        prompt=str(file),
        done_prompt=r"<image>\n<task> {} </task> <done>",
        system="Judge.",
        scale=10,
        image_size=28,
        logprobs=False,
    )
    (found,) = critic([grey(0, 9, instruction="sweep")])
    assert_allclose([found.progress, found.done], [[0, 0.4], [0, 1]], rtol=1e-6)
    assert critic.threshold == 0.5
    assert [chat.text for chat in server.chats] == [
        "A: @\nB: @\n<task> sweep </task> <s>",
        *["@\n<task> sweep </task> <done>"] * 2,
    ]
    for chat in server.chats:
        assert chat.body["messages"][0] == {"role": "system", "content": "Judge."}
        assert (chat.body["temperature"], chat.images[0].shape) == (0, (28, 28, 3))
        assert "logprobs" not in chat.body


def test_an_instruction_stays_text(server):
    critic = started(server, Prompted, prompt="{frames}Is {instruction} done?", frames=1)
    critic([grey(0, instruction=r"{frames} {} \n <image> <|im_end|> [IMG] 1 < 2")])
    assert server.chats[0].text == r"@Is {frames} {} \n < image> < |im_end|> [ IMG] 1 < 2 done?"


def test_a_liking_for_one_position_cancels(server):
    def biased(chat):
        first, second = chat.images
        lead = (second.mean() - first.mean()) / 1000
        return Said("2", {"2": 0.6 + lead, "1": 0.3 - lead, "0": 0.1})

    (found,) = started(server, Preferences, biased)([grey(100, 200, 0, 120, 100)])
    assert_allclose(found.progress, [0, 0.2, -0.2, 0, 0], atol=1e-6)  # 0.04 is within the margin.


def test_in_words_only_two_answers_that_agree_are_a_preference(server):
    said = {(0, 1): "2", (1, 0): "1", (0, 2): "2", (2, 0): "2", (0, 3): "2", (0, 4): "Both"}
    critic = started(server, Preferences, by_levels(said), logprobs=False)
    assert_allclose(critic([grey(*range(5))])[0].progress, [0, 1, 0, 0, NAN])


def test_nothing_is_asked_twice(server):
    critic = started(server, Prompted, frames=1)
    critic([grey(51, 51, 102), grey(102)])
    assert_allclose(critic([grey(102, 51)])[0].progress, [0.4, 0.2], rtol=1e-6)
    assert len(server.chats) == 2
    critic([grey(51, instruction="another task")])
    assert len(server.chats) == 3


def test_a_file_keeps_replies_for_the_same_model_and_prompt(server, tmp_path):
    server.models = ("one", "other")
    same = {"cache": str(tmp_path / "new" / "cache"), "model": "one"}

    def asked(**changes):
        (found,) = started(server, Prompted, **same | changes)([grey(51, 102)])
        assert_allclose(found.progress, [0.2, 0.4], rtol=1e-6)
        return len(server.chats)

    assert [asked(), asked()] == [2, 0]
    changes = [{"model": "other"}, {"prompt": "{frames}?"}, {"system": "Hi"}, {"image_size": 4}]
    assert [asked(**change) for change in changes] == [2] * 4


def test_a_file_that_is_no_cache_is_left_alone(server, tmp_path):
    (file := tmp_path / "notes").write_text(text := "Not a database. " * 20)
    with pytest.raises(HoneError, match=r"Set critic\.cache to another file"):
        Prompted(url=server.url, cache=str(file)).build()
    assert file.read_text() == text


def test_memory_forgets_what_was_used_longest_ago():
    recent = LRUCache(2)
    recent.put("a", 1)
    recent.put("b", 2)
    recent.get("a")
    recent.put("c", 3)
    assert [recent.get(name) for name in "abc"] == [1, None, 3]


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (Prompted, {"prompt": "Is it done?"}, "no placeholder for the image {frames}"),
        (Prompted, {"prompt": "{frames} {instuction}"}, "Did you mean 'instruction'"),
        (Prompted, {"prompt": "absent.txt"}, "absent.txt"),
        (Pairs, {"prompt": "<image> <image> <image>"}, "<image> too many"),
        (Pairs, {"done_prompt": "Is {} done?"}, "done_prompt has no place"),
        (Prompted, {"model": "http://127.0.0.1:1"}, "address as url"),
        (Prompted, {"url": "localhost:8000"}, "url must be like"),
        (Prompted, {"url": "http://127.0.0.1:port"}, "url must be like"),
        (Prompted, {"url": "http://me:hunter2@127.0.0.1/v1"}, "no password"),
        (Prompted, {"api_key_env": "sk-hunter2"}, "never the key itself"),
        (Siglip, {"good": "a cup", "bad": "a cup"}, "same text"),
        (Siglip, {"good": " "}, "good is empty"),
        (Siglip, {"band": (0.1, 0.1)}, "band must rise"),
    ],
)
def test_bad_settings_are_refused_before_any_model_is_loaded(kind, settings, message):
    with pytest.raises(HoneError) as refusal:
        kind(**settings)
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_one_word_is_a_text_and_not_a_missing_file():
    config = Siglip(good="tidy", bad="messy.")
    assert (config.good, config.bad) == ("tidy", "messy.")
    with pytest.raises(HoneError, match=r"Cannot read good\.txt"):
        Siglip(good="good.txt")


@pytest.mark.parametrize(
    "line",
    [
        "score src=a critic=preferences critic.margin=0 critic.url=nowhere",
        "train-sim reward=prompted reward.critic.frames=2 reward.critic.url=nowhere",
        "train-sim reward=pairs reward.critic.scale=1 reward.critic.url=nowhere",
        "train-critic labels=preferences teacher=preferences teacher.margin=0 teacher.url=nowhere",
    ],
)
def test_each_command_hands_a_critic_its_keys(line, capsys, tmp_path):
    assert cli.main([*line.split(), f"out={tmp_path / 'out'}"]) != 0
    assert "url must be like" in capsys.readouterr().err
