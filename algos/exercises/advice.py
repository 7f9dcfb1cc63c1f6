"""What is known of a task's stages, what may be chosen for each, and a rule that chooses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from vla.data.start import Exercise

LEARNED, WEAK = 0.9, 0.05
"""The rule's bounds on a stage's success rate."""


@dataclass
class Skill:
    """One stage's record since the exercises were last chosen."""

    instruction: str
    tries: int = 0
    """Episodes that had the earlier stages done, and were to do this one."""
    wins: int = 0

    @property
    def success(self) -> float:
        return self.wins / max(self.tries, 1)


@dataclass
class Advice:
    """For one stage. A language model fills in the fields in this order."""

    learned: bool
    """If so, it gets no exercise."""
    practice: Literal["to_the_end", "alone"]
    """Whether its exercise ends with it, or goes on through the later stages."""
    distractors: bool
    close_together: bool
    head_start: bool
    """Whether a drawer starts half way."""


def exercises(advice: Sequence[Advice]) -> list[Exercise]:
    """One for each stage that is not learned."""
    return [
        Exercise(
            k,
            k + 1 if own.practice == "alone" else len(advice),
            own.distractors,
            own.close_together,
            0.5 * own.head_start,
        )
        for k, own in enumerate(advice)
        if not own.learned
    ]


def by_rule(skills: Sequence[Skill]) -> list[Advice]:
    """Each stage that is not learned leads on to the end, in an easier scene if it is weak."""
    return [
        Advice(skill.success >= LEARNED, "to_the_end", not weak, weak, weak)
        for skill in skills
        for weak in [skill.success < WEAK]
    ]
