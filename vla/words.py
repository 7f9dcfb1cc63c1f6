"""Text helpers: counts in messages, and the words of an instruction."""

import unicodedata

_OPENING = "\"'([\u2018\u201c\u00a1\u00bf"
_CLOSING = "\"')].,;:!?\u2019\u201d\u3002\uff01\uff1f"


def counted(count: float, noun: str) -> str:
    """As in "1 frame" and "1,200 frames"."""
    return f"{count:,.12g} {noun}{'s' * (count != 1)}"


def words(text: str) -> tuple[str, ...]:
    """Without case, and without the punctuation around each. Signs, symbols and accents stay.

    Two instructions with the same words ask for the same task.
    """
    parts = unicodedata.normalize("NFC", text).casefold().replace("\N{MINUS SIGN}", "-").split()
    bare = (part.lstrip(_OPENING).rstrip(_CLOSING) for part in parts)
    return tuple(filter(None, bare)) or tuple(parts)
