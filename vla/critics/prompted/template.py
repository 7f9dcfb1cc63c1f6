"""A prompt template with placeholders for images and the instruction, from text or a file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from vla.critics.prompted.question import PromptImage
from vla.errors import HoneError, suggest
from vla.files import read_text

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_INSTRUCTION = "instruction"
_PATH = re.compile(r"[^\s{<]*(/[^\s{<]*|\.\w+)")
"""One word with a suffix or a folder, which is taken for a file even if there is none."""


def template(given: str, key: str, *images: str) -> str:
    """The text `given`, or that of the file that it names, with a placeholder for each of `images`.

    A released critic's prompt can be given as its authors wrote it: each <image> is the next of
    `images`, {} is the instruction, and in a prompt of one line, \\n is a line break.
    """
    text = given
    if "\0" not in given:  # No path has one.
        file = os.path.expanduser(given)
        if os.path.isfile(file) or _PATH.fullmatch(given):
            text = read_text(Path(file)).strip()
    if "\n" not in text:
        text = text.replace("\\n", "\n")
    text = text.replace("{}", f"{{{_INSTRUCTION}}}")
    for name in images:
        if f"{{{name}}}" not in text:
            text = text.replace("<image>", f"{{{name}}}", 1)
    known, found = [*images, _INSTRUCTION], _PLACEHOLDER.findall(text)
    if unknown := [name for name in found if name not in known]:
        raise HoneError(f"{key} has the placeholder {{{unknown[0]}}}. {suggest(unknown[0], known)}")
    if "<image>" in text:
        raise HoneError(f"{key} has an <image> too many. It is shown {len(images)}. Remove it.")
    if missing := [name for name in images if name not in found]:
        raise HoneError(
            f"{key} has no placeholder for the image {{{missing[0]}}}: {given[:80]!r}. "
            "Add it, or give the path of a file that holds the prompt."
        )
    if not text.strip():
        raise HoneError(f"{key} is empty. Give some text, or leave the key out.")
    return text


def filled(
    text: str, instruction: str, **images: Sequence[PromptImage]
) -> tuple[str | PromptImage, ...]:
    """Text and images in order. Nothing in `instruction` is taken for a placeholder."""
    parts: list[str | PromptImage] = []
    for number, piece in enumerate(_PLACEHOLDER.split(text)):
        if number % 2 and piece != _INSTRUCTION:
            parts += images[piece]
        elif words := instruction if number % 2 else piece:
            if parts and isinstance(parts[-1], str):
                parts[-1] += words
            else:
                parts.append(words)
    return tuple(parts)


def with_instruction(text: str, instruction: str) -> str:
    """Fills in a template that has no images."""
    return text.replace(f"{{{_INSTRUCTION}}}", instruction)
