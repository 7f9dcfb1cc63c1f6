"""Triangle meshes at several levels of detail: MuJoCo's primitives, and a model's own meshes."""

from dataclasses import dataclass, replace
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
_SLICES = (10, 20)


@dataclass(frozen=True)
class TriangleMesh:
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


def levels(
    vertices: Array, faces: Array, normals: Array, uv: Array | None, *, creases: bool
) -> list[TriangleMesh]:
    """From the coarsest to the mesh itself. `normals` and `uv` are given for each corner."""
    blank = np.zeros((*faces.shape, 2)) if uv is None else uv
    normals = _creased(vertices, faces, normals) if creases else normals
    found = [TriangleMesh(vertices, faces, normals, blank)]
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
        normals = _smooth(places, faces)
        found.append(TriangleMesh(places, faces, normals, points[faces][..., 3:], up_to))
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


def square() -> list[TriangleMesh]:
    """From -1 to 1 in x and y, facing up."""
    corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], float)
    mesh = _flat(corners, np.array([[0, 1, 2], [0, 2, 3]]))
    return [replace(mesh, uv=(1 + corners[mesh.faces][..., :2] * [1, -1]) / 2)]


def cube() -> list[TriangleMesh]:
    top = square()[0]
    sides = [
        np.roll((top.vertices + np.array([0, 0, 1])) * [side, 1, side], turn, 1)
        for side in (-1, 1)
        for turn in range(3)
    ]
    mesh = _flat(np.concatenate(sides), np.concatenate([top.faces + 4 * n for n in range(6)]))
    # A side's texture runs along the two axes that it has, in their order.
    along = mesh.vertices[mesh.faces][np.abs(mesh.normals) < 0.5].reshape(-1, 3, 2)
    return [replace(mesh, uv=(1 + along * [1, -1]) / 2)]


def sphere(most: int, stacks: int) -> list[TriangleMesh]:
    """It has at `most` so many slices, and so many `stacks`, as the model's visual quality says."""
    found = []
    for slices in _slices(most):
        north = _latitudes(slices, stacks)
        latitudes = np.concatenate([-north[:0:-1], north])
        profile = np.stack([np.cos(latitudes), np.sin(latitudes)], 1)
        found.append(_revolved(profile, profile, 0.5 - latitudes / np.pi, slices))
    return found


def capsule(most: int, stacks: int) -> list[TriangleMesh]:
    """A sphere with several rings at its equator, whose halves are yet to be moved apart."""
    found = []
    for slices in _slices(most):
        north = _latitudes(slices, stacks)
        latitudes = np.concatenate([-north[::-1], north[:1] * -1, north[:1], north])
        profile, share = np.stack([np.cos(latitudes), np.sin(latitudes)], 1), 2 * north / np.pi
        heights = np.concatenate([share[::-1], [1, 0], 1 - share])
        found.append(_revolved(profile, profile, heights, slices))
    return found


def cylinder(most: int) -> list[TriangleMesh]:
    profile = np.array([[0, -1], [1, -1], [1, -1], [1, 1], [1, 1], [0, 1]], float)
    normals = np.array([[0, -1], [0, -1], [1, 0], [1, 0], [0, 1], [0, 1]], float)
    found = [_revolved(profile, normals, (1 - profile[:, 1]) / 2, n) for n in _slices(most)]
    for mesh in found:
        ends = mesh.normals[..., 2] != 0
        mesh.uv[ends] = (1 + mesh.vertices[mesh.faces][ends][:, :2]) / 2
    return found


def terrain(heights: Array) -> list[TriangleMesh]:
    """The top of a height field [rows, columns], from -1 to 1 in x and y."""
    rows, columns = heights.shape
    x, y = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
    index = np.arange(heights.size).reshape(heights.shape)
    return [_flat(np.stack([x, y, heights], -1).reshape(-1, 3), _quads(index))]


def _slices(most: int) -> list[int]:
    return [slices for slices in _SLICES if 1.25 * slices < most] + [max(most, 3)]


def _latitudes(slices: int, stacks: int) -> Array:
    return np.linspace(1e-6, np.pi / 2, max(min(slices // 4 + 1, stacks // 2), 1) + 1)


def _revolved(profile: Array, normals: Array, heights: Array, slices: int) -> TriangleMesh:
    """`profile` and its `normals` are [n, 2]: outwards and upwards, from the bottom.

    `heights` are its places in the texture.
    """
    angles = 2 * np.pi * np.arange(slices) / slices
    around = np.stack([np.cos(angles), np.sin(angles), np.ones(slices)], 1)
    vertices, normals = (
        (x[:, None, [0, 0, 1]] * around).reshape(-1, 3) for x in (profile, normals)
    )
    index = np.arange(len(vertices)).reshape(-1, slices)
    faces = _quads(np.hstack([index, index[:, :1]]))
    grid = np.stack(np.meshgrid(np.linspace(0, 1, slices + 1), heights), -1)
    uv = grid.reshape(-1, 2)[_quads(np.arange(grid.size // 2).reshape(grid.shape[:2]))]
    kept = np.linalg.norm(_areas(vertices, faces), axis=1) > 1e-12
    up_to = 0.15 / (1 - np.cos(np.pi / slices))
    return TriangleMesh(vertices, faces[kept], normals[faces[kept]], uv[kept], up_to)


def _quads(index: Array) -> Array:
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    return np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)


def _flat(vertices: Array, faces: Array) -> TriangleMesh:
    normals = np.repeat(_unit(_areas(vertices, faces))[:, None], 3, 1)
    return TriangleMesh(vertices, faces, normals, np.zeros((*faces.shape, 2)))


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
