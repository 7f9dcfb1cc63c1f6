"""A prompt with places for pictures and the instruction, from text or from a file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from vla.critics.prompted.question import PromptImage
from vla.errors import HoneError, suggest
from vla.files import read_text

_PLACE = re.compile(r"\{(\w+)\}")
_WORDS = "instruction"
_PATH = re.compile(r"[^\s{<]*(/[^\s{<]*|\.\w+)")
"""One word with a suffix or a folder, which is taken for a file even if there is none."""


def template(given: str, key: str, *pictures: str) -> str:
    """The text `given`, or that of the file that it names, with each of the places `pictures`.

    A released critic's prompt can be given as its authors wrote it: each <image> is the next of
    `pictures`, {} is the instruction, and in a prompt of one line, \\n is a line break.
    """
    text = given
    if "\0" not in given:  # No path has one.
        file = os.path.expanduser(given)
        if os.path.isfile(file) or _PATH.fullmatch(given):
            text = read_text(Path(file)).strip()
    if "\n" not in text:
        text = text.replace("\\n", "\n")
    text = text.replace("{}", f"{{{_WORDS}}}")
    for name in pictures:
        if f"{{{name}}}" not in text:
            text = text.replace("<image>", f"{{{name}}}", 1)
    known, found = [*pictures, _WORDS], _PLACE.findall(text)
    if unknown := [name for name in found if name not in known]:
        raise HoneError(f"{key} has the place {{{unknown[0]}}}. {suggest(unknown[0], known)}")
    if "<image>" in text:
        raise HoneError(f"{key} has an <image> too many. It is shown {len(pictures)}. Remove it.")
    if missing := [name for name in pictures if name not in found]:
        raise HoneError(
            f"{key} has no place for the picture {{{missing[0]}}}: {given[:80]!r}. "
            "Add it, or give the path of a file that holds the prompt."
        )
    if not text.strip():
        raise HoneError(f"{key} is empty. Give some text, or leave the key out.")
    return text


def filled(
    text: str, instruction: str, **pictures: Sequence[PromptImage]
) -> tuple[str | PromptImage, ...]:
    """Text and pictures in their order. Nothing in `instruction` is taken for a place."""
    parts: list[str | PromptImage] = []
    for number, piece in enumerate(_PLACE.split(text)):
        if number % 2 and piece != _WORDS:
            parts += pictures[piece]
        elif words := instruction if number % 2 else piece:
            if parts and isinstance(parts[-1], str):
                parts[-1] += words
            else:
                parts.append(words)
    return tuple(parts)


def with_instruction(text: str, instruction: str) -> str:
    """Of a template without pictures."""
    return text.replace(f"{{{_WORDS}}}", instruction)
