"""Asks a language model which stages are learned, and how to practise the others."""

import json
from collections.abc import Sequence
from dataclasses import asdict, make_dataclass
from typing import Annotated, Any, Literal

from algos.exercises.advice import Advice, Skill
from vla.language.model import LanguageModel, Message

_SYSTEM = """\
You coach a robot that learns a task of several stages by reinforcement learning. You are told how \
often it succeeds at each stage, and you choose its next exercises. For each stage, answer:
- success: its success rate in percent, as you were told.
- learned: true only if it nearly always succeeds. A learned stage gets no exercise.
- practice: "to_the_end" goes on through the later stages. "alone" ends with this one.
- distractors: false takes the other objects off the table, which is easier.
- close_together: true puts the objects in a small region, which is easier.
- head_start: true starts a drawer half way, which is easier.
Make the scene easier only for a stage that almost never succeeds. End with a short reason."""
_EASY = Advice(False, "alone", False, True, True)
_ONWARDS = Advice(False, "to_the_end", True, False, False)
_DONE = Advice(True, "to_the_end", True, False, False)
_EXAMPLES = (
    (
        (("push the box onto the mat", 96, _DONE), ("lift the jar", 3, _EASY)),
        "Pushing is learned. Lifting almost never works, so it needs an easier scene.",
    ),
    (
        (
            ("open the door", 35, _ONWARDS),
            ("put the cup on the shelf", 81, _ONWARDS),
            ("close the door", 92, _DONE),
        ),
        "Opening and placing still fail at times, so they are practised. Closing is learned.",
    ),
    (
        (
            ("put the lid in the bin", 74, _ONWARDS),
            ("put the can near the bin", 100, _DONE),
            ("lift the bag", 56, _ONWARDS),
        ),
        "The can is learned. The lid and the bag need more practice in the usual scene.",
    ),
)


def by_model(model: LanguageModel, skills: Sequence[Skill]) -> tuple[list[Advice], str]:
    """Advice for each stage, and the model's reason."""
    messages = [Message("system", _SYSTEM)]
    for stages, reason in _EXAMPLES:
        record = [Skill(words, 100, wins) for words, wins, _ in stages]
        answer: dict[str, Any] = {
            f"stage_{k}": {"success": wins, **asdict(advice)}
            for k, (_, wins, advice) in enumerate(stages, 1)
        }
        messages += [
            _question(record),
            Message("assistant", json.dumps(answer | {"reason": reason})),
        ]
    given = asdict(model.ask([*messages, _question(skills)], _form(skills)))
    reason = given.pop("reason")
    return [
        Advice(**{k: v for k, v in own.items() if k != "success"}) for own in given.values()
    ], reason


def _question(skills: Sequence[Skill]) -> Message:
    lines = [
        f"Stage {k}, {skill.instruction}: "
        + (f"succeeds in {_percent(skill)}% of tries" if skill.tries else "never reached, so 0%")
        for k, skill in enumerate(skills, 1)
    ]
    return Message("user", "\n".join(lines))


def _form(skills: Sequence[Skill]) -> Any:
    """Each stage's answer begins with its success, so a small model has it at hand."""
    from pydantic import Field

    stages = [
        (
            f"stage_{k}",
            make_dataclass(
                f"Stage{k}",
                [("success", Literal[_percent(skill)]), *Advice.__annotations__.items()],
            ),
        )
        for k, skill in enumerate(skills, 1)
    ]
    return make_dataclass("Exercises", [*stages, ("reason", Annotated[str, Field(max_length=200)])])


def _percent(skill: Skill) -> int:
    return round(100 * skill.success)
