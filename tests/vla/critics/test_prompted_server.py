"""The client of an OpenAI-compatible server, against one on loopback that is made to misbehave."""

import json
import threading
import time
from email.utils import formatdate

import numpy as np
import pytest
from numpy.testing import assert_allclose

from scripts import cli
from tests.served_vlm import DROP, HANG, Raw, Said, Served, brightness, by_brightness, error, grey
from vla.critics.prompted.done import Prompted
from vla.critics.prompted.question import PromptImage, Question
from vla.critics.prompted.server import ServedVLM
from vla.errors import HoneError, UnreachableError
from vla.language import chat_client as client


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE", 0.002)
    with Served() as served:
        yield served


def started(server, **settings):
    critic = Prompted(**{"url": server.url, "frames": 1} | settings).build()
    server.chats.clear()
    return critic


def seconds_for_an_answer(critic):
    began = time.monotonic()
    assert_allclose(critic([grey(51)])[0].progress, [0.2], rtol=1e-6)
    return time.monotonic() - began


@pytest.mark.parametrize("end", ["", "/", "/v1/", "/v1/chat/completions"])
def test_an_address_may_be_given_in_any_usual_form(server, end):
    assert Prompted(url=server.url.removesuffix("/v1") + end).url == server.url


def test_a_batch_is_in_flight_at_once_and_replies_find_their_frames(server):
    critic, together, flying, peaks = started(server, batch_size=4), threading.Barrier(4), [], []

    def last_first(chat):
        flying.append(1)
        place = together.wait(20)
        time.sleep(0.01 * (3 - place))
        peaks.append(len(flying))
        flying.pop()
        return by_brightness(chat)

    server.answer = last_first
    assert_allclose(critic([grey(*range(12))])[0].progress, np.arange(12) / 255, rtol=1e-6)
    assert max(peaks) == 4


def test_passing_faults_are_retried(server):
    critic = started(server)
    server.faults += [error(500), DROP, error(429), error(503, Retry_After="soon"), error(408)]
    seconds_for_an_answer(critic)
    assert len(server.chats) == 6


def test_pauses_double(server, monkeypatch):
    critic = started(server)
    monkeypatch.setattr(client, "FIRST_PAUSE", 0.04)
    server.faults += [error(503)] * 3
    assert seconds_for_an_answer(critic) >= 0.04 * (1 + 2 + 4)


@pytest.mark.parametrize(
    "when", [lambda: "0.3", lambda: formatdate(time.time() + 1.4, usegmt=True)]
)
def test_retry_after_is_obeyed(server, when):
    critic, began = started(server), time.monotonic()
    server.faults.append(error(429, Retry_After=when()))
    seconds_for_an_answer(critic)
    assert time.monotonic() - began >= 0.3


@pytest.mark.parametrize("fault", [HANG, Raw(body=b" " * 2000, drip=0.01)], ids=["mute", "drip"])
def test_a_slow_reply_times_out(server, fault):
    config = Prompted(url=server.url, model="tiny", timeout=0.15, retries=1)
    server.answer = lambda chat: fault
    with pytest.raises(UnreachableError, match=r"no reply in 0\.15 s.*raise critic\.timeout"):
        config.critic(config.open())([grey(0)])


def test_a_reply_that_timed_out_is_asked_again(server):
    config = Prompted(url=server.url, timeout=0.3)
    server.faults.append(HANG)
    assert seconds_for_an_answer(config.critic(config.open())) >= 0.3


def test_a_server_that_only_fails_is_given_up_without_asking_the_rest(server):
    critic = started(server, retries=2, batch_size=1)
    server.answer = lambda chat: error(503, "Loading")
    with pytest.raises(UnreachableError, match=r"after 2 retries \(HTTP 503, 'Loading'\)"):
        critic([grey(*range(100))])
    assert [brightness(chat) for chat in server.chats].count((0,)) == 3
    assert len(server.chats) < 50


def test_what_a_server_said_before_it_died_is_kept(server, tmp_path):
    critic = started(server, retries=1, batch_size=1, cache=str(tmp_path / "cache"))
    later = started(server, retries=0, cache=str(tmp_path / "cache"))
    server.dies_after = 2
    with pytest.raises(UnreachableError, match=f"{server.url} does not answer.*Start it"):
        critic([grey(51, 102, 153)])
    assert_allclose(later([grey(51, 102)])[0].progress, [0.2, 0.4], rtol=1e-6)


def test_a_dead_server_shows_at_the_start_whatever_the_cache_holds(server, tmp_path):
    settings = {"model": "tiny", "retries": 0, "cache": str(tmp_path / "cache")}
    started(server, **settings)
    server.stop()
    with pytest.raises(UnreachableError):
        started(server, **settings)


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (error(400, "At most 1 image"), r"At most 1 image.*takes this many images"),
        (error(413), r"Lower critic\.image_size"),
        (Raw(307, headers={"Location": "/v1/models"}), r"HTTP 307.*Check critic\.url"),
        (Raw(body=b"<html>Welcome</html>"), r"no chat completion.*Welcome"),
        (Said("Yes"), r"gives no logprobs.*critic\.logprobs=false"),
    ],
)
def test_what_will_never_work_is_refused_at_the_start_and_not_retried(server, response, message):
    server.answer = lambda chat: response
    with pytest.raises(HoneError, match=message) as refusal:
        started(server)
    assert not isinstance(refusal.value, UnreachableError)
    assert len(server.chats) <= 2  # The trial has two frames.


def test_a_server_without_logprobs_is_read_by_its_words(server):
    server.answer = lambda chat: Said(by_brightness(chat).text + ".")
    assert started(server, logprobs=False)([grey(51, 204)])[0].done.tolist() == [0, 1]


def completion(logprob):
    weighed = {
        "content": [{"token": "Yes", "top_logprobs": [{"token": "Yes", "logprob": logprob}]}]
    }
    choice = {"message": {"content": "Yes"}, "logprobs": weighed}
    return Raw(body=json.dumps({"choices": [choice]}).encode())


def test_a_garbled_reply_of_a_server_that_has_worked_is_unreadable(server):
    critic = started(server, batch_size=1)
    server.faults += [Raw(body=body) for body in (b"", b"\xff{", b"[]", b'{"choices": []}')]
    server.faults += [Said(None), Said("Yes"), *map(completion, ("high", 3, float("nan"), -0.1))]
    assert_allclose(critic([grey(*range(10))])[0].progress, [np.nan] * 9 + [1])


def test_the_model_must_be_named_if_there_are_several(server):
    server.models = ("small", "large")
    with pytest.raises(HoneError, match=r"Set critic\.model.*'small', 'large'"):
        started(server)
    with pytest.raises(HoneError, match=r"huge does not exist.*critic\.model"):
        started(server, model="huge")
    seconds_for_an_answer(started(server, model="large"))


def test_a_key_is_sent_only_if_named_and_is_never_shown(server, monkeypatch):
    server.key = "right"
    monkeypatch.setenv("OPENAI_API_KEY", "right")
    monkeypatch.setenv("STALE_KEY", "hunter2")
    monkeypatch.delenv("NO_KEY", raising=False)
    seconds_for_an_answer(started(server, api_key_env="OPENAI_API_KEY"))
    with pytest.raises(HoneError, match="NO_KEY holds no key"):
        started(server, api_key_env="NO_KEY")
    for name in (None, "STALE_KEY"):
        with pytest.raises(HoneError, match=r"HTTP 401.*critic\.api_key_env") as refusal:
            started(server, api_key_env=name)
        assert "hunter2" not in str(refusal.value)


def test_score_counts_unreadable_replies_and_names_a_dead_server(server, tmp_path, capsys):
    from PIL import Image

    for number, frame in enumerate(grey(51, 102, 153, 204).frames["front"]):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    server.answer = lambda c: Said("I", {"I": 1}) if brightness(c)[-1] == 102 else by_brightness(c)
    words = ["score", "critic=prompted", f"critic.url={server.url}", f"src={tmp_path}", "every=1"]
    assert cli.main([*words, "instruction=brighten"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["progress"] == pytest.approx([0.2, None, 0.6, 0.8])
    figures = [summary[key] for key in ("voc", "vroc", "unreadable", "unreadable_backwards")]
    assert figures == pytest.approx([1, 1, 1, 1])
    server.stop()
    assert cli.main([*words, "instruction=brighten"]) != 0
    assert f"{server.url} does not answer" in capsys.readouterr().err


@pytest.mark.parametrize(
    "refusal",
    [
        "Unsupported parameter: 'max_tokens' is not supported with this model.",
        "Unsupported value: 'temperature' does not support 0 with this model.",
    ],
)
def test_a_reasoning_model_is_asked_without_what_it_refuses(refusal):
    def reasoning(chat):
        if {"max_tokens", "temperature"} & chat.body.keys():
            return error(400, refusal)
        has_time = chat.body["max_completion_tokens"] > 500
        return Said(by_brightness(chat).text if has_time else "", cut=not has_time)

    with Served(reasoning) as server:
        client = ServedVLM(server.url, None, None, 1, 5, 0)
        frames = grey(0, 255, 0).frames["front"]
        questions = [Question((PromptImage(frame),), 4, logprobs=False) for frame in frames]
        replies = dict(client(questions))
    assert [replies[number].text for number in range(3)] == ["No", "Yes", "No"]
    assert len(server.chats) == 4
