"""Looking colours up in textures. A colour is one integer, with red in its lowest byte."""

import numpy as np

from sims.raster.kernels.jit import inlined
from sims.raster.kernels.tables import Textures
from sims.raster.kernels.vectors import Vector

_LANES = 0xFF00FF00FF
"""Red, blue and green, each with a spare byte, so that one multiplication serves all three."""


@inlined
def spread(colour: int) -> int:
    return (colour | colour << 24) & _LANES


@inlined
def packed(lanes: int) -> int:
    return (lanes | lanes >> 24) & 0xFFFFFF


@inlined
def mixed(first: int, second: int, share: int) -> int:
    """Of two spread colours, with `share` / 256 of the second."""
    return (first * (256 - share) + second * share + 0x8000800080) >> 8 & _LANES


@inlined
def on_cube(direction: Vector) -> tuple[int, float, float, float]:
    """The face of a cube map as OpenGL lays it out, the place on it, and the scale to there."""
    x, y, z = direction
    if abs(x) >= max(abs(y), abs(z)):
        side, major, s, t = int(x < 0), abs(x), -z if x > 0 else z, -y
    elif abs(y) >= abs(z):
        side, major, s, t = 2 + int(y < 0), abs(y), x, z if y > 0 else -z
    else:
        side, major, s, t = 4 + int(z < 0), abs(z), x if z > 0 else -x, -y
    scale = 0.5 / (major + 1e-12)
    return side, 0.5 + s * scale, 0.5 + t * scale, scale


@inlined
def texel(
    textures: Textures, span: tuple[int, int], side: int, s: float, t: float, area: float
) -> int:
    """Bilinear, in the mipmap that suits a pixel that takes `area` of the texture.

    `side` is -1 for a flat texture, which repeats.
    """
    texels, mipmaps = textures
    level = span[0]
    area *= mipmaps[level, 1] * mipmaps[level, 2]
    while level < span[1] and area > 2:
        level, area = level + 1, area / 4
    own = np.uint64(level)
    width, height = mipmaps[own, 1], mipmaps[own, 2]
    first = mipmaps[own, 0] + (max(side, 0) * width * height if mipmaps[own, 3] > 1 else 0)
    # In 256ths of a texel. Clamped, so that even a coordinate that is not finite reads inside.
    x = min(max(int((s - np.floor(s)) * (256 * width)), 0), 256 * width - 1) - 128
    y = min(max(int((t - np.floor(t)) * (256 * height)), 0), 256 * height - 1) - 128
    left, top, right, bottom = x >> 8, y >> 8, (x >> 8) + 1, (y >> 8) + 1
    if left < 0 or right == width:
        left, right = (width - 1, 0) if side < 0 else (max(left, 0), max(left, 0))
    if top < 0 or bottom == height:
        top, bottom = (height - 1, 0) if side < 0 else (max(top, 0), max(top, 0))
    top, bottom = first + top * width, first + bottom * width
    upper = mixed(_read(texels, top + left), _read(texels, top + right), x & 255)
    lower = mixed(_read(texels, bottom + left), _read(texels, bottom + right), x & 255)
    return packed(mixed(upper, lower, y & 255))


@inlined
def _read(texels: np.ndarray, index: int) -> int:
    return spread(int(np.int64(texels[np.uint64(index)])))
