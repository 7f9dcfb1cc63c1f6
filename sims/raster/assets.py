"""The meshes and textures of every model in this process, each kept once, in flat arrays."""

import hashlib
import threading
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from sims.raster import shapes
from sims.raster.shapes import Array, Mesh

_LARGEST = 512
"""A texture is halved until neither side of a face is longer."""
Span = tuple[int, int]
"""The first and the last row of an asset in its table of levels."""


class _Growing:
    """An array that is only appended to, so that what was read from it stays valid."""

    def __init__(self, shape: tuple[int, ...], dtype: type) -> None:
        self.array: Array = np.zeros((1, *shape), dtype)
        self.count = 0

    def add(self, rows: Any) -> int:
        first, self.count = self.count, self.count + len(rows)
        if self.count > len(self.array):
            larger = np.zeros((2 * self.count, *self.array.shape[1:]), self.array.dtype)
            larger[:first] = self.array[:first]
            self.array = larger
        self.array[first : self.count] = rows
        return first


class Assets:
    def __init__(self) -> None:
        self._vertices, self._faces = _Growing((3,), np.float32), _Growing((3,), np.int32)
        self._corners, self._levels = _Growing((3, 5), np.float32), _Growing((5,), np.float64)
        self._texels, self._mipmaps = _Growing((3,), np.uint8), _Growing((4,), np.int64)
        self._known: dict[object, Span] = {}
        self._lock = threading.Lock()

    @property
    def meshes(self) -> tuple[Array, ...]:
        """Vertices; faces; each corner's normal and texture coordinates; and for each level, its
        first vertex, their count, its first face, their count, and `Mesh.up_to`."""
        return self._vertices.array, self._faces.array, self._corners.array, self._levels.array

    @property
    def textures(self) -> tuple[Array, ...]:
        """Texels, and for each mipmap its first texel, width, height and faces (1 or 6)."""
        return self._texels.array, self._mipmaps.array

    def primitive(self, make: Callable[[], list[Mesh]]) -> Span:
        return self._once(make, lambda: self._add_meshes(make()))

    def terrain(self, model: mujoco.MjModel, index: int) -> Span:
        shape = model.hfield_nrow[index], model.hfield_ncol[index]
        heights = model.hfield_data[model.hfield_adr[index] :][: np.prod(shape)].reshape(shape)
        return self._once(_digest(heights), lambda: self._add_meshes(shapes.terrain(heights)))

    def mesh(self, model: mujoco.MjModel, index: int, *, textured: bool) -> Span:
        rows = slice(first := model.mesh_faceadr[index], first + model.mesh_facenum[index])
        vertices = model.mesh_vert[model.mesh_vertadr[index] :][: model.mesh_vertnum[index]]
        faces, uv = model.mesh_face[rows], None
        if textured:
            uv = model.mesh_texcoord[model.mesh_texcoordadr[index] + model.mesh_facetexcoord[rows]]

        def add() -> Span:
            normals = model.mesh_normal[model.mesh_normaladr[index] + model.mesh_facenormal[rows]]
            return self._add_meshes(shapes.levels(vertices.astype(float), faces, normals, uv))

        return self._once(_digest(vertices, faces, *([] if uv is None else [uv])), add)

    def texture(self, model: mujoco.MjModel, index: int) -> Span:
        height, width = int(model.tex_height[index]), int(model.tex_width[index])
        size = height * width * int(model.tex_nchannel[index])
        is_cube = model.tex_type[index] != mujoco.mjtTexture.mjTEXTURE_2D and height == 6 * width
        image = model.tex_data[model.tex_adr[index] :][:size]
        image = image.reshape(6 if is_cube else 1, width if is_cube else height, width, -1)
        return self._once(_digest(image), lambda: self._add_texture(image[..., :3]))

    def _once(self, key: object, add: Callable[[], Span]) -> Span:
        with self._lock:
            if key not in self._known:
                self._known[key] = add()
            return self._known[key]

    def _add_meshes(self, meshes: list[Mesh]) -> Span:
        rows = []
        for mesh in meshes:
            vertex, face = self._vertices.add(mesh.vertices), self._faces.add(mesh.faces)
            self._corners.add(np.concatenate([mesh.normals, mesh.uv], -1))
            rows.append((vertex, len(mesh.vertices), face, len(mesh.faces), mesh.up_to))
        return self._levels.add(rows), self._levels.count - 1

    def _add_texture(self, image: Array) -> Span:
        rows, exact = [], image.astype(np.float32)
        while True:
            faces, height, width = exact.shape[:3]
            if max(height, width) <= _LARGEST:
                first = self._texels.add(exact.round().reshape(faces * height * width, -1))
                rows.append((first, width, height, faces))
            if height == width == 1:
                return self._mipmaps.add(rows), self._mipmaps.count - 1
            exact = _halved(_halved(exact, 1), 2)


def _halved(image: Array, axis: int) -> Array:
    side = image.shape[axis]
    firsts = np.arange(count := max(side // 2, 1)) * side // count
    return (image.take(firsts, axis) + image.take(np.minimum(firsts + 1, side - 1), axis)) / 2


def _digest(*arrays: Array) -> object:
    return tuple((x.shape, hashlib.sha256(np.ascontiguousarray(x)).digest()) for x in arrays)


ASSETS = Assets()
