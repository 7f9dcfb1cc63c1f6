"""A real HTTP server on loopback that speaks OpenAI's chat completions API.

    with Served(Transformer(folder)) as server:  # Or Served(by_brightness), which needs no model.
        critic = Prompted(url=server.url).build()
        server.stop()  # Its port now refuses, and its open connections are cut.

It shares no code with Hone's client or with its local model.
"""

import base64
import io
import json
import math
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import torch
from PIL import Image

from vla.critics.critic import Clip

NAME = "tiny"


@dataclass
class Chat:
    """One request."""

    body: dict
    headers: dict

    @property
    def parts(self):
        """The user's texts, and images as RGB arrays, in order."""
        return [
            part["text"] if part["type"] == "text" else _image(part["image_url"]["url"])
            for part in self.body["messages"][-1]["content"]
        ]

    @property
    def images(self):
        return [part for part in self.parts if not isinstance(part, str)]

    @property
    def text(self):
        """With an @ for each image."""
        return "".join(part if isinstance(part, str) else "@" for part in self.parts)


@dataclass
class Said:
    text: str | None
    top_tokens: dict | list = field(default_factory=dict)
    """First tokens with their probabilities. With none, the reply has no logprobs."""
    cut: bool = False
    later: list = field(default_factory=list)
    """The `top_tokens` of each further token."""


@dataclass
class Raw:
    """A response as it is, in place of a completion."""

    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    drip: float = 0
    """Seconds before each byte of the body."""


HANG, DROP = object(), object()
"""In place of a response: silence until the server stops, and a closed connection."""


def grey(*levels, instruction="brighten"):
    """A clip with a plain frame of each level."""
    frames = [np.full((8, 8, 3), level, np.uint8) for level in levels]
    return Clip(instruction, {"front": np.stack(frames)})


def brightness(chat):
    """The level of each of its images."""
    return tuple(int(image.mean()) for image in chat.images)


def by_brightness(chat):
    """The probability of Yes is the brightness of the last image."""
    yes = float(chat.images[-1].mean() / 255)
    return Said("Yes" if yes > 0.5 else "No", {"Yes": yes, "No": 1 - yes})


class Transformer:
    """One of transformers' models, used as its documentation says, on one request at a time."""

    def __init__(self, folder, **options):
        """`options` are its processor's."""
        from transformers import AutoModelForImageTextToText, AutoProcessor

        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        self.processor = AutoProcessor.from_pretrained(folder)
        self._options, self._lock = options, threading.Lock()

    def __call__(self, chat):
        with self._lock:
            return self._reply(chat)

    def _reply(self, chat):
        processor, tokenizer = self.processor, self.processor.tokenizer
        if processor.chat_template:
            messages = [
                {"role": message["role"], "content": _typed(message["content"])}
                for message in chat.body["messages"]
            ]
            text = processor.apply_chat_template(messages, add_generation_prompt=True)
        else:
            text = "".join(p if isinstance(p, str) else processor.image_token for p in chat.parts)
        images = [[Image.fromarray(own) for own in chat.images]]
        inputs = processor(text=[text], images=images, return_tensors="pt", **self._options)
        inputs.pop("labels", None)
        output = self.model.generate(
            **inputs,
            max_new_tokens=chat.body["max_tokens"],
            do_sample=False,
            eos_token_id=tokenizer.eos_token_id,
            pad_token_id=tokenizer.pad_token_id,
            output_logits=True,
            return_dict_in_generate=True,
        )
        said = output.sequences[0, inputs["input_ids"].shape[1] :]
        tops = [own[0].softmax(0).topk(chat.body.get("top_logprobs", 0)) for own in output.logits]
        first, *later = (
            [(tokenizer.decode(token), float(p)) for p, token in zip(*top, strict=True)]
            for top in tops
        )
        cut = int(said[-1]) != tokenizer.eos_token_id
        return Said(tokenizer.decode(said, skip_special_tokens=True), first, cut, later)


class Served:
    """`answer` takes a `Chat`, and gives a `Said`, a `Raw`, `HANG` or `DROP`."""

    def __init__(self, answer=by_brightness, *, models=(NAME,), key=None, dies_after=None):
        """It stops at the first chat that comes after `dies_after` of them."""
        self.answer, self.models, self.key, self.dies_after = answer, models, key, dies_after
        self.chats, self.faults = [], deque()
        """Every chat so far; and what the next ones get in place of an answer."""
        self.stopped, self._connections, self._lock = threading.Event(), set(), threading.Lock()
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.served = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=[0.005], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.stopped.set()
        self._http.shutdown()
        self._http.server_close()
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _respond(self, path, headers, body):
        if self.key and headers.get("Authorization") != f"Bearer {self.key}":
            return error(401, f"Incorrect API key: {headers.get('Authorization')}")
        if path == "/v1/models":
            return _json({"object": "list", "data": [{"id": name} for name in self.models]})
        if path != "/v1/chat/completions":
            return error(404, "Not found")
        chat = Chat(json.loads(body), dict(headers))
        if chat.body["model"] not in self.models:
            return error(404, f"The model {chat.body['model']} does not exist")
        with self._lock:
            self.chats.append(chat)
            dead = self.dies_after is not None and len(self.chats) > self.dies_after
            fault = self.faults.popleft() if self.faults else None
        if dead:
            self.stop()
            return DROP
        said = fault or self.answer(chat)
        return _completion(said, chat.body) if isinstance(said, Said) else said


def error(status, message="Not now", **headers):
    body = json.dumps({"error": {"message": message}}).encode()
    return Raw(status, body, {name.replace("_", "-"): own for name, own in headers.items()})


class _Http(ThreadingHTTPServer):
    request_queue_size, block_on_close = 128, False


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        served = self.server.served
        served._connections.add(self.connection)
        with suppress(ConnectionError):
            if not served.stopped.is_set():
                super().handle()
        served._connections.discard(self.connection)

    def do_POST(self):
        served, size = self.server.served, int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionResetError
        response = served._respond(self.path, self.headers, body)
        if response is HANG:
            served.stopped.wait()
        if response is HANG or response is DROP:
            self.close_connection = True
            return
        self.send_response(response.status)
        for name, value in ({"Content-Length": len(response.body)} | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        for piece in [bytes([b]) for b in response.body] if response.drip else [response.body]:
            served.stopped.wait(response.drip)
            self.wfile.write(piece)

    do_GET = do_POST

    def log_message(self, *_):
        pass


def _completion(said, request):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": said.text},
        "finish_reason": "length" if said.cut else "stop",
        "logprobs": None,
    }
    if request.get("logprobs") and said.top_tokens:
        steps = [said.top_tokens, *said.later][: request["max_tokens"]]
        choice["logprobs"] = {"content": [_step(own, request["top_logprobs"]) for own in steps]}
    return _json({"object": "chat.completion", "model": request["model"], "choices": [choice]})


def _step(top_tokens, count):
    ranked = sorted(
        top_tokens.items() if isinstance(top_tokens, dict) else top_tokens, key=lambda x: -x[1]
    )
    top = [{"token": token, "logprob": math.log(p) if p else None} for token, p in ranked[:count]]
    return top[0] | {"top_logprobs": top}


def _json(data):
    return Raw(200, json.dumps(data).encode(), {"Content-Type": "application/json"})


def _image(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).convert("RGB"))


def _typed(content):
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [part if part["type"] == "text" else {"type": "image"} for part in content]
