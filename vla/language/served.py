"""A language model behind an OpenAI-compatible server, which is asked to enforce the schema."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from vla.errors import HoneError
from vla.language.chat_client import MALFORMED, REASONING_TOKENS, ChatClient
from vla.language.model import InvalidAnswerError, LanguageModel, Message, Schema


class ServedModel(LanguageModel):
    def __init__(self, client: ChatClient, max_tokens: int, section: str) -> None:
        self._client, self._max_tokens, self._section = client, max_tokens, section
        self._thinking_tokens = 0

    def complete(self, messages: Sequence[Message], schema: Schema) -> str:
        """Open reasoning models accept max_tokens and spend it, so a cut answer is asked again."""
        client, named = self._client, {"name": "answer", "strict": True, "schema": schema}
        request = {
            "messages": list(map(asdict, messages)),
            "response_format": {"type": "json_schema", "json_schema": named},
        }
        body = client.complete(request, self._max_tokens + self._thinking_tokens)
        try:
            choice = json.loads(body)["choices"][0]
            text, refusal = (choice["message"].get(key) for key in ("content", "refusal"))
        except MALFORMED as error:
            raise HoneError(
                f"{client.url} sent no chat completion, but {client.excerpt(body)}. {client.where}"
            ) from error
        if choice.get("finish_reason") == "length":
            if self._thinking_tokens:
                raise InvalidAnswerError(
                    f"The answer from {client.url} was cut short. Raise "
                    f"{self._section}.max_tokens, or the server's context length."
                )
            self._thinking_tokens = REASONING_TOKENS
            return self.complete(messages, schema)
        if not (text and isinstance(text, str)):
            said = client.excerpt(str(refusal).encode(errors="replace") if refusal else body)
            raise InvalidAnswerError(
                f"{client.url} gave no answer, but {said}. Try another {self._section}.model."
            )
        return text
