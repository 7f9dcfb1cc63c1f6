"""An instruction as the tokens that OpenVLA was trained on."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from vla.errors import HoneError

_TEMPLATE = "In: What action should the robot take to {}?\nOut:"
_SPECIAL = ("<s>", "</s>", "\N{LOWER ONE EIGHTH BLOCK}")
"""Start, stop, and the space that came between the prompt and the action in training."""


class PromptTokenizer:
    """It reads tokenizer.json as it stands, which no version of transformers can then alter."""

    def __init__(self, folder: Path, length: int) -> None:
        from tokenizers import Tokenizer

        file, self._length = folder / "tokenizer.json", length
        try:
            self._tokenizer = Tokenizer.from_file(str(file))
        except Exception as error:  # The library has no narrower one.
            raise HoneError(f"Cannot read {file} ({error}). Download it again.") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        ids = [id for token in _SPECIAL if (id := self._tokenizer.token_to_id(token)) is not None]
        if len(ids) < len(_SPECIAL):
            raise HoneError(f"{file} is not Llama 2's tokenizer. Download it again.")
        self._start, self.stop, self._space = ids

    def __call__(self, instructions: Sequence[str]) -> Tensor:
        """[B, length], padded with -1 after the start token, so that all prompts end together."""
        rows = {instruction: self._row(instruction) for instruction in set(instructions)}
        return torch.tensor([rows[instruction] for instruction in instructions])

    def _row(self, instruction: str) -> list[int]:
        text = _TEMPLATE.format(instruction.lower()).encode(errors="replace").decode()
        words = self._tokenizer.encode(text, add_special_tokens=False).ids
        if (needed := len(words) + 2) > self._length:
            raise HoneError(
                f"The prompt for {instruction[:60]!r} has {needed} tokens. Shorten the "
                f"instruction, or raise policy.prompt_length from {self._length}."
            )
        return [self._start, *[-1] * (self._length - needed), *words, self._space]
