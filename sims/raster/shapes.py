"""Triangle meshes at several levels of detail: MuJoCo's primitives, and a model's own meshes."""

from dataclasses import dataclass
from typing import Any

import fast_simplification
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_FEWEST = 200
"""A mesh is not simplified to fewer triangles than this."""
_TRIANGLES_PER_PIXEL = 50.0
"""What a mesh gets for each pixel of its radius in the image."""
_CREASE = 0.8
"""As in MuJoCo: a corner takes its face's normal if the cosine to its own is less than this."""
_SLICES = (10, 20, 40)


@dataclass(frozen=True)
class Mesh:
    vertices: Array
    """[V, 3]."""
    faces: Array
    """[T, 3], anticlockwise from outside."""
    normals: Array
    """[T, 3, 3]: at each corner."""
    uv: Array
    """[T, 3, 2]."""
    up_to: float = np.inf
    """The largest radius in the image, in pixels, at which it is detailed enough."""


def levels(vertices: Array, faces: Array, normals: Array, uv: Array | None) -> list[Mesh]:
    """From the coarsest to the mesh itself. `normals` and `uv` are given for each corner."""
    blank = np.zeros((*faces.shape, 2)) if uv is None else uv
    found = [Mesh(vertices, faces, _creased(vertices, faces, normals), blank)]
    # Corners are welded where they agree, so a seam of the texture becomes a border, and stays.
    corners = np.concatenate([vertices[faces], blank], -1).reshape(-1, 5)
    points, faces = np.unique(corners, axis=0, return_inverse=True)
    faces, scale = faces.reshape(-1, 3), float(np.ptp(vertices, axis=0).max()) or 1.0
    while len(faces) >= 2 * _FEWEST:
        count = len(faces)
        points, faces = _halved(points, faces, scale, textured=uv is not None)
        if not 0 < len(faces) < 0.8 * count:
            break
        places, up_to = points[:, :3], len(faces) / _TRIANGLES_PER_PIXEL
        found.append(Mesh(places, faces, _smooth(places, faces), points[faces][..., 3:], up_to))
    return found[::-1]


def _halved(points: Array, faces: Array, scale: float, *, textured: bool) -> tuple[Array, Array]:
    """`points` [V, 5] are positions and texture coordinates."""
    places = points[:, :3] / scale
    moved, fewer, collapses = fast_simplification.simplify(
        places, faces, 0.5, return_collapses=True, preserve_border=textured
    )
    if not textured:
        return np.pad(scale * moved, ((0, 0), (0, 2))), fewer
    # Each vertex goes to the one that it was collapsed into, which keeps its own coordinates.
    into = np.arange(len(points))
    for kept, gone in collapses[::-1].tolist():
        into[gone] = into[kept]
    faces = into[faces]
    used, fewer = np.unique(faces[(faces != np.roll(faces, 1, 1)).all(1)], return_inverse=True)
    return points[used], fewer.reshape(-1, 3)


def square() -> list[Mesh]:
    """From -1 to 1 in x and y, facing up."""
    corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], float)
    return [_flat(corners, np.array([[0, 1, 2], [0, 2, 3]]))]


def cube() -> list[Mesh]:
    top = square()[0]
    sides = [
        np.roll((top.vertices + np.array([0, 0, 1])) * [side, 1, side], turn, 1)
        for side in (-1, 1)
        for turn in range(3)
    ]
    return [_flat(np.concatenate(sides), np.concatenate([top.faces + 4 * n for n in range(6)]))]


def sphere() -> list[Mesh]:
    """Its equator is doubled, so that moving the halves apart makes a capsule."""
    found = []
    for slices in _SLICES:
        north = np.linspace(1e-6, np.pi / 2, slices // 4 + 2)
        latitudes = np.concatenate([-north[::-1], north])
        profile = np.stack([np.cos(latitudes), np.sin(latitudes)], 1)
        found.append(_revolved(profile, profile, slices))
    return found


def cylinder() -> list[Mesh]:
    profile = np.array([[0, -1], [1, -1], [1, -1], [1, 1], [1, 1], [0, 1]], float)
    normals = np.array([[0, -1], [0, -1], [1, 0], [1, 0], [0, 1], [0, 1]], float)
    return [_revolved(profile, normals, slices) for slices in _SLICES]


def terrain(heights: Array) -> list[Mesh]:
    """The top of a height field [rows, columns], from -1 to 1 in x and y."""
    rows, columns = heights.shape
    x, y = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
    index = np.arange(heights.size).reshape(heights.shape)
    return [_flat(np.stack([x, y, heights], -1).reshape(-1, 3), _quads(index))]


def _revolved(profile: Array, normals: Array, slices: int) -> Mesh:
    """`profile` and its `normals` are [n, 2]: outwards and upwards, from the bottom."""
    angles = 2 * np.pi * np.arange(slices) / slices
    around = np.stack([np.cos(angles), np.sin(angles), np.ones(slices)], 1)
    vertices, normals = (
        (x[:, None, [0, 0, 1]] * around).reshape(-1, 3) for x in (profile, normals)
    )
    index = np.arange(len(vertices)).reshape(-1, slices)
    faces = _quads(np.hstack([index, index[:, :1]]))
    faces = faces[np.linalg.norm(_areas(vertices, faces), axis=1) > 1e-12]
    up_to = np.inf if slices == _SLICES[-1] else 0.15 / (1 - np.cos(np.pi / slices))
    return Mesh(vertices, faces, normals[faces], np.zeros((*faces.shape, 2)), up_to)


def _quads(index: Array) -> Array:
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    return np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)


def _flat(vertices: Array, faces: Array) -> Mesh:
    normals = np.repeat(_unit(_areas(vertices, faces))[:, None], 3, 1)
    return Mesh(vertices, faces, normals, np.zeros((*faces.shape, 2)))


def _smooth(vertices: Array, faces: Array) -> Array:
    sums = np.zeros_like(vertices)
    np.add.at(sums, faces, _areas(vertices, faces)[:, None])
    return _creased(vertices, faces, _unit(sums)[faces])


def _creased(vertices: Array, faces: Array, normals: Array) -> Array:
    flat = _unit(_areas(vertices, faces))[:, None]
    return np.where((normals * flat).sum(-1, keepdims=True) < _CREASE, flat, normals)


def _areas(vertices: Array, faces: Array) -> Array:
    a, b, c = vertices[faces.T]
    return np.cross(b - a, c - a)


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-30)
