"""The basic colour words that someone might use for an object."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from sims.tasks.task import Prop
from vla.files import read_bytes

_HUES = {
    "red": (335, 22),
    "orange": (12, 48),
    "brown": (5, 50),
    "yellow": (38, 75),
    "green": (65, 185),
    "blue": (170, 265),
    "purple": (250, 325),
    "pink": (295, 10),
}
"""From and to, in degrees. They overlap, since people differ."""
_GREYS = {"black": (0.0, 0.3), "grey": (0.2, 0.85), "white": (0.65, 1.0)}
COLOURS = (*_HUES, *_GREYS)
_NOTICED = 0.15
"""The share of a scanned object's vertices that a colour needs, for it to be called so."""


def names_of(rgb: Sequence[float]) -> set[str]:
    hue, saturation, value = colorsys.rgb_to_hsv(*rgb)
    hues = {name for name, (a, b) in _HUES.items() if (360 * hue - a) % 360 <= (b - a) % 360}
    greys = {name for name, (low, high) in _GREYS.items() if low <= value <= high}
    return (hues if saturation > 0.15 else set()) | (
        greys if saturation < 0.3 or value < 0.35 else set()
    )


def of_prop(prop: Prop) -> set[str]:
    return names_of(prop.color).union(*(names_of(p.color) for p in prop.parts if p.color))


def of_scan(mesh: Path, texture: Path) -> set[str]:
    """By the texture at the vertices of an OBJ file. If either is unreadable, any colour."""
    rows = [line.split()[1:3] for line in read_bytes(mesh).splitlines() if line.startswith(b"vt ")]
    image = cv2.imread(str(texture), cv2.IMREAD_COLOR_RGB)
    if image is None or not rows:
        return set(COLOURS)
    u, v = np.array(rows[:: len(rows) // 500 + 1], float).clip(0, 1).T
    down, right = ((1 - v) * (len(image) - 1)).astype(int), (u * (image.shape[1] - 1)).astype(int)
    seen = [names_of(pixel) for pixel in (image[down, right] / 255).tolist()]
    return {name for name in COLOURS if np.mean([name in own for own in seen]) > _NOTICED}
