"""The objects of the suite, at their sizes on the table, and which of them are held out."""

import functools
import zlib
from dataclasses import dataclass

import numpy as np

from sims.household.models import FOOD, PAINT, PLACES, RGB, THINGS, Model
from sims.robots.shapes import Floats

LARGEST = np.array([0.05, 0.085, 0.054])
"""Metres along x, y and z. All are miniatures, so that the gripper fits them and clears them."""
SMALL = 0.65
"""The scale of an object that is called small."""
_THINNEST = 0.018
"""Metres: the least extent of the box by which an object collides."""
COLOURS: dict[str, RGB] = {
    "red": (0.85, 0.1, 0.1),
    "green": (0.1, 0.68, 0.2),
    "blue": (0.12, 0.3, 0.9),
    "yellow": (0.97, 0.85, 0.1),
    "purple": (0.5, 0.15, 0.75),
    "pink": (1.0, 0.52, 0.72),
    "white": (0.97, 0.97, 0.97),
    "black": (0.13, 0.13, 0.14),
}
_KINDS_BY_COLOUR = {
    "red": "apple, cherries, chili pepper, mushroom, strawberry, watermelon",
    "orange": "carrot, orange, pumpkin",
    "yellow": "banana, cheese, corn, duck, key, lemon, light bulb, padlock, pineapple, pizza",
    "green": "broccoli, cactus, pear",
    "blue": "wine glass",
    "purple": "eggplant, grapes",
    "pink": "cupcake, donut, ice cream",
    "brown": "basket, burger, cutting board, hammer, hot dog, teddy bear",
    "grey": "fork, knife, spoon",
    "white": "dice, egg",
    "black": "battery, camera, pan",
}
MAIN_COLOURS = {kind: own for own, kinds in _KINDS_BY_COLOUR.items() for kind in kinds.split(", ")}
"""Of the kinds that are not painted."""
_MODELS: dict[str, Model] = FOOD | THINGS | PLACES
LOOSE = tuple(sorted(FOOD | THINGS))
HELD_OUT = LOOSE[::5]
"""Every fifth kind in the alphabet. No training scene or sentence has one."""
TRAINED = tuple(kind for kind in LOOSE if kind not in HELD_OUT)
PAINTED = frozenset(kind for kind, model in _MODELS.items() if PAINT in model)
"""The kinds that come in any of the COLOURS."""
FLOORS = {"basket": 0.004, "book": 0.018, "cutting board": 0.01, "pan": 0.004, "plate": 0.0045}
FLOORS |= {"tray": 0.004}
"""The height of each place's surface, in metres."""
WALLS = {"basket": 0.024, "pan": 0.014, "tray": 0.013}
"""The height of the wall around those that have one."""


@dataclass(frozen=True)
class Geometry:
    surfaces: dict[RGB | None, Floats]
    """Triangles [F, 3, 3] by colour, in metres, with the front towards +x."""
    half: Floats
    """[3]: of the box about its origin by which it collides. For a place, of its outline."""


@functools.cache
def geometry(kind: str, *, small: bool = False) -> Geometry:
    """A loose object's origin is its box's centre. A place's is on the table."""
    surfaces = {rgb: shape.turned(z=90).triangles for rgb, shape in _MODELS[kind].items()}
    points = np.concatenate(list(surfaces.values())).reshape(-1, 3)
    low, high = points.min(0), points.max(0)
    if kind in PLACES:
        half = np.array([0.06, 0.06, FLOORS[kind] / 2])
        return Geometry({rgb: own / 100 for rgb, own in surfaces.items()}, half)
    scale = (LARGEST / (high - low)).min() * (SMALL if small else 1)
    half = np.maximum(scale * (high - low), _THINNEST) / 2
    origin = np.array([*(low + high)[:2] / 2, low[2] + half[2] / scale])
    return Geometry({rgb: scale * (own - origin) for rgb, own in surfaces.items()}, half)


def is_held_out(kind: str, attribute: str) -> bool:
    """Whether training never has that kind in that colour, or picks it out by that relation."""
    return zlib.crc32(f"{attribute} {kind}".encode()) % 4 == 0
