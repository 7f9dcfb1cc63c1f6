"""A language model that answers chat messages with a value of a given type.

The type is a dataclass. Its fields are decoded in order, and may be `Literal`, bool, int, float,
str, further dataclasses, lists and unions of those, with pydantic's `Field` for bounds. For choices
known only at run time, use `dataclasses.make_dataclass` and `one_of`. The model is constrained by
the type but does not see it, so the messages must say what each field means.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from vla.errors import HoneError

T = TypeVar("T")
Schema = dict[str, Any]
"""A JSON Schema."""


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str


class InvalidAnswerError(HoneError):
    """The model's answer is not a value of the type that was asked for."""


class LanguageModel(ABC):
    def ask(self, messages: Sequence[Message], kind: type[T]) -> T:
        """The model's greedy answer. Put what varies last: a shared beginning is computed once."""
        from pydantic import TypeAdapter, ValidationError

        adapter = TypeAdapter(kind)
        text = self.complete(messages, _closed(adapter.json_schema()))
        try:
            return adapter.validate_json(_without_reasoning(text), strict=True, extra="forbid")
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the whole"
            raise InvalidAnswerError(
                f"The language model's answer does not fit its schema ({place}: "
                f"{first['msg']:.200}). Use a server that enforces response_format json_schema, "
                "such as vLLM or llama.cpp, or a local model."
            ) from error

    @abstractmethod
    def complete(self, messages: Sequence[Message], schema: Schema) -> str:
        """The text of an answer, which should be JSON that fits `schema`."""


def one_of(choices: Iterable[str]) -> Any:
    """The type `Literal[...]` of `choices`."""
    return Literal[tuple(dict.fromkeys(choices))]


def _closed(schema: Schema) -> Schema:
    """Every field required, and no other allowed, as OpenAI's strict mode wants."""
    closed = {k: v for k, v in schema.items() if k not in ("title", "description", "default")}
    for key in closed.keys() & {"properties", "$defs"}:
        closed[key] = {name: _closed(part) for name, part in closed[key].items()}
    for key in closed.keys() & {"anyOf", "prefixItems"}:
        closed[key] = list(map(_closed, closed[key]))
    if "items" in closed:
        closed["items"] = _closed(closed["items"])
    if "properties" in closed:
        closed |= {"required": list(closed["properties"]), "additionalProperties": False}
    return closed


def _without_reasoning(text: str) -> str:
    """What follows any <think> block, whose opening tag may be in the prompt, without a fence."""
    if not text.lstrip().startswith("{"):
        text = text.split("</think>", 1)[-1]
    fenced = re.fullmatch(r"(?s)```(?:json)?(.*)```", text.strip())
    return fenced[1] if fenced else text
