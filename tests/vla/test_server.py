"""Whatever a client sends, it gets an answer or an error, and may go on. All on loopback."""

import threading

import msgpack
import numpy as np
import pytest
from websockets.sync.client import connect

from tests.toys import point_policy
from vla import wire
from vla.server import PolicyServer

STATE = "observation/state"
REQUEST = {STATE: np.zeros(2), "prompt": "go"}


@pytest.fixture(scope="module")
def served():
    server = PolicyServer(policy := point_policy(), {}, None)
    with server.listen("127.0.0.1", 0) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield server, policy, f"ws://127.0.0.1:{listener.socket.getsockname()[1]}"


@pytest.fixture
def ask(served):
    with connect(served[2], proxy=None) as client:
        client.recv()

        def ask(message, **options):
            client.send(wire.pack(message) if isinstance(message, dict) else message, **options)
            return client.recv(30)

        yield ask
        assert wire.unpack(ask(REQUEST))["actions"].shape == (2, 2)


def test_a_huge_prompt_is_refused_without_waiting_for_the_policy(served, ask):
    with served[0]._lock:
        assert "the limit is 10,000" in ask(REQUEST | {"prompt": "go " * 2_000_000})
    assert isinstance(ask(REQUEST | {"prompt": "g" * 10_000}), bytes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": b"caf\xe9"}, "as UTF-8"),
        ({"prompt": np.array([0xD800], np.uint32).view("U1")}, "as UTF-8"),
        ({"prompt": np.array([0xFFFFFF], np.uint32).view("U1")}, "as UTF-8"),
        ({"prompt": ["go"]}, "must be some text"),
        ({STATE: ["x" * 10**6] + [""] * 60_000}, "2 finite numbers"),
        ({STATE: [[0] * 60_000] * 5}, "values outside of arrays"),
        ({STATE: msgpack.ExtType(1, b"")}, "2 finite numbers"),
        ({"k" * 10**5: {}}, "a key of over"),
        ({"observation": {"state": np.ones(2)}}, "both nested and flat"),
    ],
)
def test_a_bad_request_gets_a_short_error(ask, change, message):
    assert message in (said := ask(REQUEST | change))
    assert len(said) < 500


def test_a_bad_message_gets_an_error(ask):
    assert "at most 64 MB" in ask(bytes(wire.MAX_BYTES + 1))
    assert "must be a msgpack map" in ask(b"\xff\xfe", text=True)
    assert "must be a msgpack map" in ask(b"\x91" * 10**5)
    assert "repeats a key" in ask(b"\x82\xa1a\x01\xa1a\x02")


def test_a_policy_that_raises_does_not_end_the_connection(served, ask):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(served[1], "encode", lambda observation: 1 / 0)
        assert "ZeroDivisionError" in ask(REQUEST)
