"""The records and arrays that the kernels read and write."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Signed: Any = np.int64
Unsigned: Any = np.uint64
"""An index of this type is not checked for being negative."""
UV, PLANAR, CUBE_MAP = range(3)
"""How a texture is mapped."""
UNREAD, WANTED = -1, -2
"""In `ModelArrays.spans`, in place of an asset that has not been read yet."""
ITEM = np.dtype(
    [
        ("matrix", "f8", (3, 4)),  # From its vertices to homogeneous coordinates in samples.
        ("normal_matrix", "f8", (3, 3)),
        ("stretch", "f8"),  # How far each half of a capsule is moved along z.
        ("distance", "f8"),  # By which transparent items are sorted.
        ("level", "i8"),
        ("dense", "i8"),  # Its triangles are so small that those in a pixel are shaded together.
        ("rgba", "f8", 4),
        ("specular", "f8"),
        ("shininess", "f8"),
        ("emission", "f8"),
        ("texture", "i8", 2),
        ("mapping", "i8"),
        ("texture_scale", "f8", 3),
    ]
)
"""A geom or site that is in view."""
LIGHT = np.dtype(
    [
        ("directional", "i4"),
        ("ambient", "f4", 3),
        ("diffuse", "f4", 3),
        ("specular", "f4", 3),
        ("attenuation", "f4", 3),
        ("cutoff", "f4"),  # A cosine.
        ("exponent", "f4"),
        ("position", "f4", 3),
        ("direction", "f4", 3),
    ]
)
BATCH = 128
FRAGMENTS = np.dtype(
    [
        *((name, "f4", (3, BATCH)) for name in ("point", "normal", "rgb", "eye", "matte", "gloss")),
        *((name, "f4", BATCH) for name in ("specular", "shininess", "emission", "flatness")),
        *((name, "i4", BATCH) for name in ("texel", "colour", "sample", "mask", "item")),
        ("place", "f8", (4, BATCH)),  # In the texture, and the share of it that the pixel takes.
    ]
)
"""Pixels that wait to be lit, in columns, so that vector instructions take several at once."""


class Frustum(NamedTuple):
    """Lengths in the image are in samples."""

    focal_x: float
    focal_y: float
    centre_x: float
    centre_y: float
    near: float
    far: float
    width: int
    height: int
    samples: int


class Meshes(NamedTuple):
    vertices: Array
    faces: Array
    corners: Array
    """[T, 3, 5]: each corner's normal and texture coordinates."""
    levels: Array
    """First vertex, their count, first face, their count, `TriangleMesh.up_to` and radius."""


class Textures(NamedTuple):
    texels: Array
    """Red is the lowest byte of each."""
    mipmaps: Array
    """First texel, width, height and faces (1 or 6)."""


class Buffers(NamedTuple):
    """The first three have a number for each sample, row after row."""

    colour: Array
    depth: Array
    """The inverse of z."""
    owners: Array
    """Zero, or an item's number plus one in the high 32 bits and its face in the low."""
    points: Array
    """[V, 5]: one item's homogeneous coordinates, and then its plain ones."""
    faces: Array
    """Those of its faces that may be seen."""
    fragments: Array


class Parts(NamedTuple):
    """A model's geoms, or its sites. All but `fixed` are MuJoCo's own arrays."""

    type: Array
    dataid: Array
    group: Array
    matid: Array
    size: Array
    rgba: Array
    fixed: Array


class Materials(NamedTuple):
    rgba: Array
    specular: Array
    shininess: Array
    emission: Array
    texid: Array
    texrepeat: Array
    texuniform: Array


class Lamps(NamedTuple):
    active: Array
    ambient: Array
    diffuse: Array
    specular: Array
    attenuation: Array
    cutoff: Array
    exponent: Array
    directional: Array
    head: tuple[Array, Array, Array]
    """The headlight's ambient, diffuse and specular colours."""


class ModelArrays(NamedTuple):
    parts: tuple[Parts, Parts]
    materials: Materials
    hfield_size: Array
    has_uv: Array
    """For each mesh."""
    is_flat: Array
    """For each texture: whether it is 2D, and not a cube."""
    shapes_have_uv: bool
    """Whether primitives have texture coordinates of their own, and a material repeats all such."""
    spans: Array
    """[5, N, 2]: the first and last level of each primitive, height field, mesh, mesh with its
    texture coordinates, and texture."""


PRIMITIVES, TERRAINS, MESHES, UV_MESHES, TEXTURES = range(5)
