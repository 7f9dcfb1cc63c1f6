"""Parses a VLM's reply into a number. A reply that makes no sense is NaN, and never 0."""

import math
import re
from collections.abc import Mapping

from vla.critics.prompted.question import VLMReply, stripped

YES_OR_NO = {"yes": 1.0, "true": 1.0, "1": 1.0, "no": 0.0, "false": 0.0, "0": 0.0}
_ON_TOPIC = 0.05
"""With less probability than this on all the answers together, a model has not answered."""
_NUMBER = re.compile(r"(?:(?:score|progress|answer) ?[:=] ?)?([+-]?) ?(\d+(?:\.\d+)?) ?%?\.?")


def expected(reply: VLMReply, answers: Mapping[str, float]) -> float:
    """The mean of the `answers`' values, weighed by their probabilities as the first token."""
    words = ((stripped(token).lower(), p) for token, p in reply.top_tokens)
    found = [(answers[word], p) for word, p in words if word in answers]
    total = sum(p for _, p in found)
    return sum(value * p for value, p in found) / total if total >= _ON_TOPIC else math.nan


def first_answer(reply: VLMReply, answers: Mapping[str, float]) -> float:
    """The value of the answer that stands alone at the start of the text."""
    first = re.match(r"(\w+)(?:$|[.,:;!)](?!\d)| *\n)", _bare(reply.text))
    return answers.get(first[1], math.nan) if first else math.nan


def signed_fraction(reply: VLMReply, scale: float) -> float:
    """A reply that is one signed number out of `scale`. A step back counts as -1 at the most."""
    number = _NUMBER.fullmatch(_bare(reply.text).replace("\u2212", "-"))
    if reply.cut or not number:
        return math.nan
    value = float(number[1] + number[2]) / scale
    return max(value, -1.0) if value <= 1 else math.nan


def _bare(text: str) -> str:
    """Without a model's thinking, tags and emphasis."""
    if "<think>" in (text := text.rpartition("</think>")[2]):
        return ""
    return re.sub(r"</?\w+>|[*`\"']", "", text).strip().lower()
