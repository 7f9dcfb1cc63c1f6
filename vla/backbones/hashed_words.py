"""Embeds an instruction as a sum of word hashes: it tells sentences apart, without semantics."""

import functools
import hashlib
import re
from collections.abc import Sequence

import torch
from torch import Tensor

from vla.backbones.backbone import InstructionEncoder
from vla.errors import HoneError
from vla.words import words

CODE = 32
"""The size of an instruction's embedding."""
_LONG = 24
"""In a sentence with more words than this, one word would hardly change the sum."""


class HashedWords(InstructionEncoder):
    whole_words: Tensor | None
    """A checkpoint without it was trained on letters and digits alone, and reads only those."""

    def __init__(self) -> None:
        super().__init__()
        self.register_optional("whole_words", torch.bool)
        self.store("whole_words", True)

    def forward(self, sentences: Sequence[str]) -> Tensor:
        """[B, CODE], on the CPU."""
        return torch.stack([_code(text, self.whole_words is not None) for text in sentences])

    def check(self, paraphrases: Sequence[Sequence[str]]) -> None:
        known: dict[tuple[str, ...], tuple[int, str]] = {}
        for task, texts in enumerate(paraphrases if self.whole_words is None else ()):
            for text in texts:
                first, other = known.setdefault(_letters(text), (task, text))
                if first != task and words(other) != words(text):
                    raise HoneError(
                        f"This checkpoint reads only letters and digits, so {other[:200]!r} and "
                        f"{text[:200]!r} are the same to it. Reword one, or train a new policy."
                    )


def hashed(text: str, size: int) -> Tensor:
    """[size], uniform in [-1, 1]."""
    digest = hashlib.shake_128(text.encode(errors="surrogatepass")).digest(size)
    return torch.tensor(list(digest)) / 127.5 - 1


def _letters(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))


@functools.lru_cache(maxsize=8192)
def _code(text: str, whole_words: bool) -> Tensor:
    """Sums a hash of each word, alone and with its position. A long sentence adds its own hash."""
    tokens = (words(text) if whole_words else _letters(text)) or (text,)
    terms = [*tokens, *(f"{place} {word}" for place, word in enumerate(tokens))]
    code: Tensor = torch.stack([hashed(term, CODE) for term in terms]).sum(0) / len(terms) ** 0.5
    if whole_words and len(tokens) > _LONG:
        return (code + hashed(" ".join(tokens), CODE)) / 2**0.5
    return code
