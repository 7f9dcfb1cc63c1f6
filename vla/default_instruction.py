"""The instruction that a policy uses if its demonstrations had none."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from vla.buffers import OptionalBuffers
from vla.errors import HoneError
from vla.observation import Observation
from vla.words import words

NEGATIVE = " Advantage: negative"
"""What RECAP puts after the instruction of a bad action. It stays after the default too."""


class DefaultInstruction(OptionalBuffers):
    """A policy that was trained with no instruction has one task, and reads any as `text`."""

    utf8: Tensor | None
    """The text and a zero, so that it is never empty."""
    blank: Tensor | None
    """It exists if any demonstration had no instruction."""

    def __init__(self) -> None:
        super().__init__()
        self.text: str | None = None
        self.register_optional("utf8", torch.uint8, None)
        self.register_optional("blank", torch.bool)

    def set(self, text: str | None) -> None:
        self.store("utf8", None if text is None else [*text.encode(errors="replace"), 0])

    def changed(self) -> None:
        stored = None if self.utf8 is None else bytes(self.utf8.tolist()[:-1])
        self.text = None if stored is None else stored.decode(errors="replace")

    @property
    def accepts_blank(self) -> bool:
        return self.text is not None or self.blank is not None

    def fit_demonstrations(self, instructions: Iterable[str]) -> None:
        """`instructions` are all those in the demonstrations."""
        blank = {not text.strip() for text in instructions}
        self.store("blank", True if True in blank else None)
        self.set((self.text or "") if blank == {True} else None)

    def fit(self, paraphrases: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
        """Returns the tasks that are left to tell apart. A simulator's one task gives the text."""
        named = _named(paraphrases)
        if self.text is None and (named or not paraphrases):
            return paraphrases
        if len(named) > 1:
            raise HoneError(
                f"The demonstrations have no instruction, and there are {len(named)} tasks. Say "
                "which they show with read.instruction=, or train on that task alone."
            )
        self.set(text := named[0][0] if named else "")
        return [[text]]

    def check(self, paraphrases: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
        """As `fit`, for a policy that is already trained."""
        if self.text is None:
            return paraphrases
        if len(named := _named(paraphrases)) > 1:
            raise HoneError(
                f"This policy was trained with no instruction, so it cannot tell {named[0][0]!r} "
                f"from {named[1][0]!r}. Train a new one, with read.instruction= for such data."
            )
        return []

    def forward(self, observation: Observation) -> Observation:
        if self.text is None:
            return observation
        texts = [self.text + NEGATIVE * t.endswith(NEGATIVE) for t in observation.instructions]
        return replace(observation, instructions=texts)


def _named(paraphrases: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """The tasks that have an instruction, and of those that share theirs, one."""
    return list({words(p[0]): p for p in paraphrases if p and p[0].strip()}.values())
