"""The questions that the language model is asked, each with the type of its answer.

Steps are in the sentence's own words, and only then is each word looked up among what the scene
and the stages have. Were those the only choices at first, "the banana" would become a cube.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, make_dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from algos.task_making.colours import COLOURS
from algos.task_making.objects import words_in
from vla.backbones.compact import CompactConfig
from vla.backbones.text import sentence_encoder
from vla.files import read_yaml
from vla.language.model import LanguageModel, Message, one_of

MAX_STEPS = 12
_NONE, _RETRIEVED = "none", 6
Words = Annotated[str, Field(pattern=r'^[^"\\\x00-\x1f]{1,60}$')]


@dataclass(frozen=True)
class Act:
    do: Words
    object: Words


@dataclass(frozen=True)
class Move:
    do: Words
    object: Words
    where: Words
    target: Words


Step = Act | Move


@dataclass
class Steps:
    steps: Annotated[list[Step], Field(min_length=1, max_length=MAX_STEPS)]


def steps_of(model: LanguageModel, sentence: str, nouns: Collection[str]) -> list[Step]:
    """`nouns` are the scene's. They are only left out when examples are compared to `sentence`."""
    prompt = _prompts()["steps"]
    likeness = _further_examples() @ _embedded(sentence, _with_synonyms(nouns))
    further = list(prompt["further"].items())
    nearest = [further[row] for row in likeness.argsort()[-_RETRIEVED:].tolist()]
    examples = [(said, _json(_steps(own))) for said, own in (*prompt["examples"].items(), *nearest)]
    return model.ask(_chat("steps", examples, sentence), Steps).steps


def corrected(model: LanguageModel, steps: Sequence[Step], sentence: str) -> list[Step]:
    def question(old: Sequence[Step], said: str) -> str:
        return f"{_json(old)}\nCorrection: {said}"

    examples = [
        (question(_steps(old), said), _json(_steps(new)))
        for old, said, new in _prompts()["correction"]["examples"]
    ]
    return model.ask(_chat("correction", examples, question(steps, sentence)), Steps).steps


def synonym(model: LanguageModel, word: str, choices: Sequence[str]) -> str | None:
    """The one of `choices` that means what `word` does, if any."""

    def question(word: str, choices: Sequence[str]) -> str:
        return f'I said "{word}". The choices are: {", ".join(choices)}. Which did I mean, if any?'

    if word in choices:
        return word
    alike = {own for group in _prompts()["synonym"]["known"] if word in group for own in group}
    if len(known := alike.intersection(choices)) == 1:
        return known.pop()
    examples = [
        (question(own, among), json.dumps({"word": own, "also_called": answer}))
        for own, among, answer in _prompts()["synonym"]["examples"]
    ]
    fields = [("word", one_of([word])), ("also_called", one_of([*choices, _NONE]))]
    messages = _chat("synonym", examples, question(word, choices))
    answer: Any = model.ask(messages, make_dataclass("Synonym", fields))
    return None if answer.also_called == _NONE else answer.also_called


def colour_of(model: LanguageModel, word: str) -> str | None:
    """The basic colour of which `word` is a shade, if it is one."""
    examples = [
        (own, json.dumps({"word": own, "colour": answer}))
        for own, answer in _prompts()["colour"]["examples"].items()
    ]
    fields = [("word", one_of([word])), ("colour", one_of([*COLOURS, _NONE]))]
    answer: Any = model.ask(_chat("colour", examples, word), make_dataclass("Colour", fields))
    return None if answer.colour == _NONE else answer.colour


def _chat(name: str, examples: Sequence[tuple[str, str]], question: str) -> list[Message]:
    messages = [Message("system", _prompts()[name]["system"])]
    for asked, answer in examples:
        messages += [Message("user", asked), Message("assistant", answer)]
    return [*messages, Message("user", question)]


def example_nouns() -> set[str]:
    prompt = _prompts()["steps"]
    return set().union(*map(_nouns, (*prompt["examples"].values(), *prompt["further"].values())))


def _nouns(answer: str) -> set[str]:
    names = (f"{step.object} {getattr(step, 'target', '')}" for step in _steps(answer))
    return set(words_in(" ".join(names))) - {"not", "all", "and", "else", *COLOURS}


@cache
def _further_examples() -> Tensor:
    further = _prompts()["steps"]["further"]
    return torch.stack([_embedded(said, _nouns(answer)) for said, answer in further.items()])


def _embedded(sentence: str, nouns: Collection[str]) -> Tensor:
    """Of what it asks for, whichever objects it asks that of."""
    words = (word for word in words_in(sentence) if word not in COLOURS)
    text = " ".join("thing" if {word, word[:-1]} & set(nouns) else word for word in words)
    mean = sentence_encoder(CompactConfig.text_model).tokens(text).mean(0)
    return mean / mean.norm()


def _with_synonyms(nouns: Collection[str]) -> set[str]:
    groups = _prompts()["synonym"]["known"]
    return {*nouns, *(word for group in groups if set(group) & set(nouns) for word in group)}


def _steps(text: str) -> list[Step]:
    rows = [step.split(", ") for step in text.split("; ")]
    return [Act(*row) if len(row) == 2 else Move(*row) for row in rows]


def _json(steps: Sequence[Step]) -> str:
    return json.dumps({"steps": list(map(asdict, steps))}, ensure_ascii=False)


@cache
def _prompts() -> Any:
    return read_yaml(Path(__file__).with_name("prompts.yaml"))
