"""Asks a language model which stages are learned, and how to practise the others."""

import json
from collections.abc import Sequence
from dataclasses import asdict, make_dataclass
from typing import Annotated, Any, Literal

from algos.exercises.advice import Advice, Skill
from vla.language.model import LanguageModel, Message, one_of

_SYSTEM = """\
You coach a robot that learns a task of several stages by reinforcement learning. You are told how \
often it succeeds at each stage, and you choose its next exercises. For each stage, answer:
- succeeds: how often, as you were told.
- learned: true only if it nearly always succeeds. A learned stage gets no exercise.
- practice: "to_the_end" goes on through the later stages. "alone" ends with this one.
- distractors: false takes the other objects off the table, which is easier.
- close_together: true puts the objects in a small region, which is easier.
- head_start: true starts a drawer half way, which is easier.
Make the scene easier only for a stage that almost never succeeds. End with a short reason."""
_FREQUENCIES = (
    (0.9, "nearly always"),
    (0.75, "usually"),
    (0.5, "more often than not"),
    (0.05, "sometimes"),
    (0.0, "almost never"),
)
_LEAST_LEARNED = 0.75
"""Below this success rate, the schema does not let a stage be called learned."""
_EASY = Advice(False, "alone", False, True, True)
_ONWARDS = Advice(False, "to_the_end", True, False, False)
_DONE = Advice(True, "to_the_end", True, False, False)
_EXAMPLES = (
    (
        (
            ("open the door", 97, _DONE),
            ("put the cup on the shelf", 2, _EASY),
            ("close the door", 64, _ONWARDS),
        ),
        "Stage 1 nearly always succeeds. Stage 2 almost never does, so it gets an easier scene.",
    ),
    (
        (("push the box onto the mat", 83, _ONWARDS), ("lift the jar", 94, _DONE)),
        "Stage 1 usually succeeds, but not always. Stage 2 is learned.",
    ),
    (
        (
            ("put the lid in the bin", 31, _ONWARDS),
            ("put the can near the bin", 100, _DONE),
            ("lift the bag", 78, _ONWARDS),
        ),
        "Stage 1 only sometimes succeeds, and stage 3 often fails too. Stage 2 is learned.",
    ),
)


def by_model(model: LanguageModel, skills: Sequence[Skill]) -> tuple[list[Advice], str]:
    """Advice for each stage, and the model's reason."""
    messages = [Message("system", _SYSTEM)]
    for stages, reason in _EXAMPLES:
        record = [Skill(words, 100, wins) for words, wins, _ in stages]
        answer: dict[str, Any] = {
            f"stage_{k}": {"succeeds": _how_often(skill), **asdict(advice)}
            for k, (skill, (*_, advice)) in enumerate(zip(record, stages, strict=True), 1)
        }
        messages += [
            _question(record),
            Message("assistant", json.dumps(answer | {"reason": reason})),
        ]
    given = asdict(model.ask([*messages, _question(skills)], _form(skills)))
    reason = given.pop("reason")
    return [
        Advice(**{k: v for k, v in own.items() if k != "succeeds"}) for own in given.values()
    ], reason


def _question(skills: Sequence[Skill]) -> Message:
    lines = [
        f"Stage {k}, {skill.instruction}: succeeds {_how_often(skill)} ({skill.success:.0%})"
        for k, skill in enumerate(skills, 1)
    ]
    return Message("user", "\n".join(lines))


def _form(skills: Sequence[Skill]) -> Any:
    """Each stage's answer begins with its success, so that a small model has it at hand."""
    from pydantic import Field

    stages = []
    for k, skill in enumerate(skills, 1):
        fields = {"succeeds": one_of([_how_often(skill)]), **Advice.__annotations__}
        if skill.success < _LEAST_LEARNED:
            fields["learned"] = Literal[False]
        stages.append((f"stage_{k}", make_dataclass(f"Stage{k}", fields.items())))
    return make_dataclass("Exercises", [*stages, ("reason", Annotated[str, Field(max_length=200)])])


def _how_often(skill: Skill) -> str:
    """A small model compares words better than numbers."""
    return next(words for least, words in _FREQUENCIES if skill.success >= least)
