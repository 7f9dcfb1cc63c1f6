"""A vision-language model behind OpenAI's chat completions API."""

import base64
import json
import math
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import Any

import cv2

from vla.critics.prompted.cache import key
from vla.critics.prompted.question import (
    TOP_LOGPROBS,
    PromptImage,
    Question,
    VLMClient,
    VLMReply,
    stripped,
)
from vla.errors import HoneError
from vla.language.chat_client import MALFORMED, ChatClient

_FIXES = {
    400: "Check that critic.model takes this many images. If the server gives no logprobs, set "
    "critic.logprobs=false.",
    413: "Lower critic.image_size.",
}


class ServedVLM(VLMClient):
    """Until it has shown that it can answer properly, a bad answer is taken for a bad setting."""

    def __init__(
        self,
        url: str,
        model: str | None,
        api_key_env: str | None,
        concurrency: int,
        timeout: float,
        retries: int,
    ) -> None:
        self._client = ChatClient(
            url,
            model,
            api_key_env,
            timeout=timeout,
            retries=retries,
            section="critic",
            fixes=_FIXES,
            concurrency=concurrency,
        )
        self._url, self._concurrency = url, concurrency
        self._has_replied = self._has_logprobs = False
        self.identity = key(url, self._client.model)

    def escape(self, text: str) -> str:
        """Its tokens are unknown, so all that is shaped like <one> or [ONE] is broken."""
        return re.sub(r"<(?=[^\s<>]+>)|\[(?=/?[A-Z_]{3,}\])", r"\g<0> ", text)

    def __call__(self, questions: Sequence[Question]) -> Iterator[tuple[int, VLMReply]]:
        pool, stop = ThreadPoolExecutor(self._concurrency), threading.Event()
        try:
            numbers = {pool.submit(self._reply, q, stop): n for n, q in enumerate(questions)}
            for future in as_completed(numbers):
                yield numbers[future], future.result()
        finally:  # One request that has failed for good ends them all.
            stop.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _reply(self, question: Question, stop: threading.Event) -> VLMReply:
        system = [{"role": "system", "content": question.system}] if question.system else []
        request = {
            "messages": [*system, {"role": "user", "content": list(map(_part, question.parts))}],
            **({"logprobs": True, "top_logprobs": TOP_LOGPROBS} if question.logprobs else {}),
        }
        body = self._client.complete(request, question.tokens, stop)
        try:
            choice = json.loads(body)["choices"][0]
            text = choice["message"].get("content")
        except MALFORMED as error:
            if self._has_replied:
                return VLMReply()
            raise HoneError(
                f"{self._url} sent no chat completion, but {self._client.excerpt(body)}. "
                + self._client.where
            ) from error
        self._has_replied, top_tokens = True, _top_tokens(choice)
        self._has_logprobs |= bool(top_tokens)
        if question.logprobs and text and not self._has_logprobs:
            raise HoneError(
                f"{self._url} gives no logprobs. Serve the model with one that does, such as vLLM "
                "or llama.cpp, or set critic.logprobs=false to read its words alone."
            )
        cut = choice.get("finish_reason") == "length"
        return VLMReply(text if isinstance(text, str) else "", top_tokens, cut)


def _part(part: str | PromptImage) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    png = cv2.imencode(".png", cv2.cvtColor(part.pixels, cv2.COLOR_RGB2BGR))[1].tobytes()
    url = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _top_tokens(choice: Any) -> list[tuple[str, float]]:
    """llama.cpp writes the logarithm of 0 as null."""
    with suppress(*MALFORMED):
        steps = choice["logprobs"]["content"]
        first = next((step for step in steps if stripped(step["token"])), steps[0])
        likeliest = first["top_logprobs"]
        known = [(str(e["token"]), e["logprob"]) for e in likeliest if e["logprob"] is not None]
        if all(logarithm < 1e-3 for _, logarithm in known):
            return [(token, math.exp(logarithm)) for token, logarithm in known]
    return []
