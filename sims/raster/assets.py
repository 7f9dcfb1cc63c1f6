"""The meshes and textures of every model in this process, each kept once, in flat arrays."""

import hashlib
import threading
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from sims.raster import shapes
from sims.raster.kernels.tables import Meshes, Textures
from sims.raster.shapes import Array, TriangleMesh

_MOST_TEXELS = 6 * 512**2
"""A texture is halved until it has no more."""
_SRGB = 2
"""As in mjtColorSpace."""
_LEVELS = np.linspace(0, 1, 256)
_LINEAR = np.where(_LEVELS <= 0.04045, _LEVELS / 12.92, ((_LEVELS + 0.055) / 1.055) ** 2.4)
_LINEAR = (255 * _LINEAR).round().astype(np.uint8)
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
        self._corners, self._levels = _Growing((3, 5), np.float32), _Growing((6,), np.float64)
        self._texels, self._mipmaps = _Growing((), np.uint32), _Growing((4,), np.int64)
        self._known: dict[object, Span] = {}
        self._lock = threading.Lock()
        self.largest = 0, 0
        """The most vertices, and the most faces, that any mesh has."""

    @property
    def meshes(self) -> Meshes:
        return Meshes(
            self._vertices.array, self._faces.array, self._corners.array, self._levels.array
        )

    @property
    def textures(self) -> Textures:
        return Textures(self._texels.array, self._mipmaps.array)

    def primitive(self, make: Callable[..., list[TriangleMesh]], *counts: int) -> Span:
        return self._once((make, counts), lambda: self._add_meshes(make(*counts)))

    def terrain(self, model: mujoco.MjModel, index: int) -> Span:
        shape = model.hfield_nrow[index], model.hfield_ncol[index]
        heights = model.hfield_data[model.hfield_adr[index] :][: np.prod(shape)].reshape(shape)
        return self._once(_digest(heights), lambda: self._add_meshes(shapes.terrain(heights)))

    def mesh(self, model: mujoco.MjModel, index: int, *, textured: bool) -> Span:
        rows = slice(first := model.mesh_faceadr[index], first + model.mesh_facenum[index])
        vertices = model.mesh_vert[model.mesh_vertadr[index] :][: model.mesh_vertnum[index]]
        faces, uv = model.mesh_face[rows], None
        own = model.mesh_normal[model.mesh_normaladr[index] :][: model.mesh_normalnum[index]]
        creases = bool(model.mesh_texcoordadr[index] < 0)  # Or MuJoCo takes normals as they are.
        if textured:
            uv = model.mesh_texcoord[model.mesh_texcoordadr[index] + model.mesh_facetexcoord[rows]]

        def add() -> Span:
            normals = own[model.mesh_facenormal[rows]]
            meshes = shapes.levels(vertices.astype(float), faces, normals, uv, creases=creases)
            return self._add_meshes(meshes)

        digest = _digest(vertices, faces, own, *([] if uv is None else [uv]))
        return self._once((digest, creases), add)

    def texture(self, model: mujoco.MjModel, index: int) -> Span:
        height, width = int(model.tex_height[index]), int(model.tex_width[index])
        size = height * width * int(model.tex_nchannel[index])
        is_cube = model.tex_type[index] != mujoco.mjtTexture.mjTEXTURE_2D and height == 6 * width
        image = model.tex_data[model.tex_adr[index] :][:size]
        image = image.reshape(6 if is_cube else 1, width if is_cube else height, width, -1)
        # From MuJoCo 3.3.3, which makes such colours linear and shows them so.
        is_srgb = hasattr(model, "tex_colorspace") and model.tex_colorspace[index] == _SRGB

        def add() -> Span:
            return self._add_texture(_LINEAR[image[..., :3]] if is_srgb else image[..., :3])

        return self._once((_digest(image), is_srgb), add)

    def _once(self, key: object, add: Callable[[], Span]) -> Span:
        with self._lock:
            if key not in self._known:
                self._known[key] = add()
            return self._known[key]

    def _add_meshes(self, meshes: list[TriangleMesh]) -> Span:
        rows, radius = [], np.linalg.norm(np.abs(meshes[-1].vertices).max(0))
        for mesh in meshes:
            vertex, face = self._vertices.add(mesh.vertices), self._faces.add(mesh.faces)
            self._corners.add(np.concatenate([mesh.normals, mesh.uv], -1))
            counts = len(mesh.vertices), len(mesh.faces)
            rows.append((vertex, counts[0], face, counts[1], min(mesh.up_to, 1e30), radius))
            self.largest = max(self.largest[0], counts[0]), max(self.largest[1], counts[1])
        return self._levels.add(rows), self._levels.count - 1

    def _add_texture(self, image: Array) -> Span:
        rows = []
        while True:
            faces, height, width = image.shape[:3]
            if faces * height * width <= _MOST_TEXELS:
                texels = np.zeros((faces * height * width, 4), np.uint8)
                texels[:, :3] = image.reshape(len(texels), -1)
                rows.append((self._texels.add(texels.view("<u4")[:, 0]), width, height, faces))
            if height == width == 1:
                return self._mipmaps.add(rows), self._mipmaps.count - 1
            sums = _pairs(_pairs(image, 1), 2)
            image = ((sums + 1 + len(rows) % 2) >> 2).astype(np.uint8)  # Halves go up, then down.


def _pairs(image: Array, axis: int) -> Array:
    """The sums of neighbours along an axis, which becomes half as long."""
    side = image.shape[axis]
    firsts = np.arange(count := max(side // 2, 1)) * side // count
    seconds = np.minimum(firsts + 1, side - 1)
    return np.add(image.take(firsts, axis), image.take(seconds, axis), dtype=np.uint16)


def _digest(*arrays: Array) -> object:
    return tuple((x.shape, hashlib.sha256(np.ascontiguousarray(x).data).digest()) for x in arrays)


ASSETS = Assets()
