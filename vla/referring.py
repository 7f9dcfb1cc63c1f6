"""Referring expressions: which words of an instruction pick out which object, and their labels."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

Role = Literal["object", "landmark", "place", "avoided"]
"""What is to be moved, what that is described as lying by, where it goes, and what to let be."""
Kind = Literal["noun", "colour", "not_colour", "relation"]
Relation = Literal["left", "right", "front", "back", "near", "far", "small", "large"]
"""Directions are as seen from in front of the robot."""
COLOURS = (
    "red",
    "orange",
    "yellow",
    "green",
    "blue",
    "purple",
    "pink",
    "brown",
    "grey",
    "white",
    "black",
)
"""English's basic colour terms."""


@dataclass(frozen=True)
class Phrase:
    """Some words of an instruction. Those that pick nothing out have no role."""

    text: str
    role: Role | None = None
    kind: Kind | None = None
    meaning: str | None = None
    """The usual noun, the one of the `COLOURS`, or the `Relation`."""


Sentence = tuple[Phrase, ...]


def text_of(sentence: Sentence) -> str:
    return "".join(phrase.text for phrase in sentence)


@dataclass(frozen=True)
class ObjectLabels:
    """The true state of the O objects in each of B scenes. The first is the one to be moved."""

    nouns: list[list[str]]
    colours: Tensor
    """long [B, O]: the index among the `COLOURS` of each one's main colour."""
    movable: Tensor
    """bool [B, O]: it can be picked up. If not, it is a place, and its position is its base's."""
    positions: Tensor
    """[B, O, 3]: their centres, in metres from the robot's base."""
    sizes: Tensor
    """[B, O, 3]: half their extents, in metres along their own axes. A place's are its floor's."""
    boxes: Tensor
    """[B, O, 4]: left, top, right and bottom in the episode's photo, in pixels."""
    pixels: dict[str, Tensor]
    """Each live camera's name -> [B, O, 2]: (right, down), with -1 and 1 at the image's edges."""
