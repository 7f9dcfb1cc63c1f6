"""Wording that messages and pages share."""


def counted(count: float, noun: str) -> str:
    """As in "1 frame" and "1,200 frames"."""
    return f"{count:,.12g} {noun}{'s' * (count != 1)}"
