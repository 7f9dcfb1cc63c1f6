"""The prompts of π0 and π0.5, and PaliGemma's tokens for them."""

import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer
from torch import Tensor

from vla.errors import HoneError, require_extra
from vla.families.padding import padded
from vla.families.pi.layout import PALIGEMMA, TOKENIZER_FILES, PiLayout, Upstream
from vla.pretrained.source import locate

_OPENPI = ("paligemma_tokenizer.model", "big_vision/paligemma_tokenizer.model")
"""The second is in openpi's cache, and in RLinf/openpi_tokenizer."""
_FILES = ("tokenizer.json", "tokenizer.model", *_OPENPI)
_BINS = 256
_ADVICE = (
    f"Accept the licence of {PALIGEMMA} on the Hub and log in, or set policy.tokenizer to a folder "
    "with its tokenizer.json, to openpi's cache, or to RLinf/openpi_tokenizer."
)


def bins(state: Tensor) -> list[list[int]]:
    """A normalised state [B, S] in 256 equal bins from -1 to 1. Below them all is -1."""
    return ((state.double() + 1) * (_BINS / 2)).floor().clamp(-1, _BINS - 1).long().tolist()


def format_prompt(task: str, state: Sequence[int] | None, upstream: Upstream, *, pi05: bool) -> str:
    tidy = task.strip().replace("_", " ").replace("\n", " ")
    if state is not None:
        return f"Task: {tidy}, State: {' '.join(map(str, state))};\nAction: "
    if upstream == "openpi":
        return f"{tidy}\n"
    if pi05:
        return f"Task: {tidy};\nAction: "
    return (task.removesuffix("\n") if upstream == "lerobot" else task) + "\n"


def find_tokenizer(given: str | None, checkpoint: Path, layout: PiLayout) -> Path:
    """The user's file, or else the one beside the weights, or the one that the layout names."""
    if given and os.path.isfile(given):
        return Path(given)
    if not given and (beside := _tokenizer_in(checkpoint)):
        return beside
    try:
        folder = locate(given, files=(*TOKENIZER_FILES, *_OPENPI)) if given else layout.tokenizer()
    except HoneError as error:
        raise HoneError(f"Cannot get the tokenizer. {error}\n{_ADVICE}") from error
    if not (found := _tokenizer_in(folder)):
        raise HoneError(f"{folder} has no tokenizer.json. {_ADVICE}")
    return found


class Vocabulary:
    """From transformers' tokenizer.json or from SentencePiece's model, which openpi uses."""

    def __init__(self, file: Path, size: int) -> None:
        self.file, self._size = file, size
        try:
            self._start, self._encode = _read(file)
        except HoneError:
            raise
        except Exception as error:  # The tokenizers library raises nothing narrower.
            raise HoneError(f"{file} is not a tokenizer ({error}). {_ADVICE}") from error

    def tokens(self, prompts: Sequence[str], length: int) -> tuple[Tensor, Tensor]:
        """As `padded` gives them. None may have more than `length`."""
        rows = [[self._start, *self._encode(prompt)] for prompt in prompts]
        for prompt, row in zip(prompts, rows, strict=True):
            if len(row) > length:
                raise HoneError(
                    f"The prompt {prompt[:200]!r} has {len(row)} tokens, and policy.max_tokens is "
                    f"{length}. Raise that, or shorten the instruction."
                )
            if max(row) >= self._size:
                raise HoneError(f"{self.file} has tokens that the model lacks. {_ADVICE}")
        return padded(rows, length)

    def copy_to(self, folder: Path) -> None:
        if self.file.suffix != ".json":
            shutil.copyfile(self.file, folder / "tokenizer.model")
            return
        shutil.copyfile(self.file, folder / TOKENIZER_FILES[0])
        for name in TOKENIZER_FILES[1:]:
            if self.file.with_name(name).is_file():
                shutil.copyfile(self.file.with_name(name), folder / name)


def _tokenizer_in(folder: Path) -> Path | None:
    return next((folder / name for name in _FILES if (folder / name).is_file()), None)


def _read(file: Path) -> tuple[int, Callable[[str], list[int]]]:
    if file.suffix != ".json":
        require_extra("vla", "sentencepiece")
        from sentencepiece import SentencePieceProcessor

        pieces = SentencePieceProcessor(model_file=str(file))
        return pieces.bos_id(), pieces.encode
    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if (start := tokenizer.token_to_id("<bos>")) is None:
        raise HoneError(f"{file} is not PaliGemma's tokenizer: it has no <bos>. {_ADVICE}")
    return start, partial(_ids, tokenizer)


def _ids(tokenizer: Tokenizer, text: str) -> list[int]:
    tokenizer.encode_special_tokens = True  # An instruction's "<image>" is only words.
    return tokenizer.encode(text, add_special_tokens=False).ids
