"""A client of OpenAI's chat completions API, as vLLM, SGLang and llama.cpp serve it too."""

import json
import os
import random
import re
import threading
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import httpx2

from vla.errors import HoneError, UnreachableError, suggest
from vla.pretrained.source import absolute_source

FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 120.0
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What reading a reply of the wrong shape may raise."""
REASONING_TOKENS = 8192
"""A reasoning model's hidden tokens count towards its limit."""
_MAX_BYTES = 2**22
_UNSUPPORTED = re.compile(r"(?i)unsupported (parameter|value)\W+(max_tokens|temperature)\b")


class _ReasoningModelError(HoneError):
    """The model takes neither max_tokens nor a temperature, as OpenAI's reasoning models do."""


def api_root(url: str) -> str:
    """What comes before /chat/completions. A bare host gets /v1."""
    if re.search(r"^[^/]*(//)?[^/]*@|[?#]", url):  # It is not repeated, since it may hold a secret.
        raise HoneError("url may hold no password and no query. A key goes by api_key_env.")
    with suppress(ValueError, httpx2.InvalidURL):
        parts = urlsplit(url := url.strip())
        if parts.scheme in ("http", "https") and parts.port != 0 and httpx2.URL(url).host:
            path = parts.path.rstrip("/").removesuffix("/chat/completions")
            return f"{parts.scheme}://{parts.netloc}{path if parts.path.strip('/') else '/v1'}"
    raise HoneError(f"url must be like http://127.0.0.1:8000/v1, not {url!r}.")


def checked_source(
    url: str | None, model: str | None, api_key_env: str | None
) -> tuple[str | None, str | None]:
    """The `url` and `model` of a config whose model is either local or served, in full."""
    if api_key_env and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", api_key_env):
        raise HoneError(
            "api_key_env is the name of an environment variable in capitals, such as "
            "OPENAI_API_KEY, and never the key itself."
        )
    if url:
        return api_root(url), model
    if model and "://" in model:
        raise HoneError("model is a model's name. Give a server's address as url.")
    return url, model and absolute_source(model)


class ChatClient:
    """Retries what may pass, and never repeats the key. Threads may share one.

    Messages name settings under `section`, as in critic.url. `fixes` has advice for a refusal by
    its HTTP status, where that of 400 stands for any other.
    """

    def __init__(
        self,
        url: str,
        model: str | None,
        api_key_env: str | None,
        *,
        timeout: float,
        retries: int,
        section: str,
        fixes: Mapping[int, str],
        concurrency: int = 1,
    ) -> None:
        self.url, self._section, self._timeout = url, section, timeout
        self.where = f"Check {section}.url, which usually ends in /v1, and {section}.model."
        key = f"Put the key in an environment variable, and set {section}.api_key_env to its name."
        self._fixes = {401: key, 403: key, 404: self.where, 405: self.where, **fixes}
        self._retries, self._jitter = retries, random.Random()
        self._secret = os.environ.get(api_key_env, "").strip() if api_key_env else ""
        if api_key_env and not re.fullmatch(r"[!-~]+", self._secret):
            raise HoneError(f"The variable {api_key_env} holds no key. Set it to the server's.")
        self._client = httpx2.Client(
            headers={"Authorization": f"Bearer {self._secret}"} if self._secret else {},
            timeout=timeout,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=concurrency),
            trust_env=urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1"),  # No proxy.
        )
        weakref.finalize(self, self._client.close)
        self._reasons = False
        self.model = model or self._only_model()

    def complete(
        self, request: dict[str, Any], tokens: int, stop: threading.Event | None = None
    ) -> bytes:
        """A greedy reply's body. No name tells a reasoning model, so its first refusal does."""
        request, stop = {"model": self.model} | request, stop or threading.Event()
        if not self._reasons:
            with suppress(_ReasoningModelError):
                greedy = {"max_tokens": tokens, "temperature": 0}
                return self._request("chat/completions", request | greedy, stop)
            self._reasons = True
        limit = {"max_completion_tokens": tokens + REASONING_TOKENS}
        return self._request("chat/completions", request | limit, stop)

    def excerpt(self, body: bytes) -> str:
        text = body.decode(errors="replace")
        with suppress(*MALFORMED):
            text = str(json.loads(text)["error"]["message"])
        text = text.replace(self._secret, "...") if self._secret else text
        return repr(" ".join(text.split())[:300])

    def _only_model(self) -> str:
        body = self._request("models", None, threading.Event())
        try:
            names = [str(entry["id"]) for entry in json.loads(body)["data"]]
        except MALFORMED as error:
            raise HoneError(f"{self.url} lists no models. {self.where}") from error
        if len(names) != 1:
            known = suggest("", names[:20])
            raise HoneError(f"Set {self._section}.model to one at {self.url}. {known}")
        return names[0]

    def _request(self, path: str, request: object, stop: threading.Event) -> bytes:
        for attempt in range(self._retries + 1):
            pause = FIRST_PAUSE * 2 ** min(attempt, 16) * self._jitter.uniform(1, 1.25)
            try:
                response, body = self._exchange(path, request)
            except httpx2.TimeoutException:
                cause = f"no reply in {self._timeout:g} s"
            except httpx2.RequestError as error:
                cause = str(error) or type(error).__name__
            else:
                if response.is_success:
                    return body
                status = response.status_code
                cause = f"HTTP {status}, {self.excerpt(body)}"
                if status not in (408, 409, 425, 429) and (status < 500 or status == 501):
                    fix = self.where if status < 400 else self._fixes.get(status, self._fixes[400])
                    reasons = status == 400 and _UNSUPPORTED.search(cause)
                    kind = _ReasoningModelError if reasons else HoneError
                    raise kind(f"{self.url} refused the request ({cause}). {fix}")
                pause = max(pause, _retry_after(response.headers.get("Retry-After", "")))
            if attempt == self._retries or stop.wait(min(pause, _LONGEST_PAUSE)):
                break
        raise UnreachableError(
            f"The server at {self.url} does not answer, after {attempt} retries ({cause}). Start "
            f"it or correct {self._section}.url; if it is slow, raise {self._section}.timeout."
        )

    def _exchange(self, path: str, request: object) -> tuple[httpx2.Response, bytes]:
        """The client's time-out is for each read, so a reply that trickles needs one of its own."""
        deadline, body = time.monotonic() + self._timeout, b""
        method, content = ("GET", None) if request is None else ("POST", json.dumps(request))
        headers = {"Content-Type": "application/json"}
        with self._client.stream(
            method, f"{self.url}/{path}", content=content, headers=headers
        ) as response:
            for piece in response.iter_bytes():
                if time.monotonic() > deadline:
                    raise httpx2.ReadTimeout("")
                if len(body := body + piece) > _MAX_BYTES:
                    break
        return response, body


def _retry_after(header: str) -> float:
    """Seconds, from a number of them or from a date."""
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0.0
