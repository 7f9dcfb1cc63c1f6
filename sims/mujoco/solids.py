"""The triangles of MuJoCo's plain shapes, cut as coarsely as its renderer cuts them for frames."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from sims.mjcf import HIDDEN
from vla.spec import Camera

SLICES = 12
"""Sides of a round shape."""
_Geom = mujoco.mjtGeom
KINDS = tuple(
    map(int, (_Geom.mjGEOM_PLANE, _Geom.mjGEOM_BOX, _Geom.mjGEOM_CYLINDER, _Geom.mjGEOM_CAPSULE))
)
MESH = int(_Geom.mjGEOM_MESH)
Array = NDArray[Any]


def is_plain(model: mujoco.MjModel, cameras: Sequence[Camera], *, meshes: bool = False) -> bool:
    """Whether it has only these shapes, matte and opaque, under one sun and simple cameras.

    With `meshes`, it may have those too, and hidden geoms.
    """
    ids, head = [model.cam(camera.name).id for camera in cameras], model.vis.headlight
    matte = not any(x.any() for x in (model.light_specular, head.specular, head.diffuse))
    plain = (
        np.isin(model.geom_type, (*KINDS, MESH) if meshes else KINDS).all()
        and (model.geom_rgba[:, 3] == 1).all()
        and (meshes or (model.geom_group < HIDDEN).all())
        and (model.geom_size[:, :2] > 0).all()
        and not (model.nmat or model.ntex or model.nsite or model.ntendon or model.nflex)
        and list(model.light_type) == [int(mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)]
        and not (model.cam_sensorsize[ids].any() or model.cam_projection[ids].any())
        and len({(camera.height, camera.width) for camera in cameras}) == 1
    )
    return bool(plain and matte)


def solids(model: mujoco.MjModel) -> list[tuple[Array, Array]]:
    """Each mesh's, and then that of each geom which is none, as `solid` gives them."""
    plain = model.geom_type != MESH
    meshes = (_indexed(_mesh(model, number)) for number in range(model.nmesh))
    return [*meshes, *map(solid, model.geom_type[plain], model.geom_size[plain])]


def solid(kind: int, size: Array) -> tuple[Array, Array]:
    """Vertices [V, 6], each a position and a normal, and triangles [T, 3] that face outwards."""
    if kind == KINDS[0]:
        corners = _face(2, 1) * [*size[:2], 0, 1, 1, 1]
    elif kind == KINDS[1]:
        faces = [_face(axis, side) for axis, side in product(range(3), (-1, 1))]
        corners = np.concatenate(faces) * [*size, 1, 1, 1]
    else:
        corners = _round(size[0], size[1], pointed=kind == KINDS[3])
    return _indexed(corners)


def _mesh(model: mujoco.MjModel, number: int) -> Array:
    """[T, 3, 6]."""
    faces = model.mesh_faceadr[number] + np.arange(model.mesh_facenum[number])
    points = model.mesh_vert[model.mesh_vertadr[number] + model.mesh_face[faces]]
    normals = model.mesh_normal[model.mesh_normaladr[number] + model.mesh_facenormal[faces]]
    return np.concatenate([points, normals], -1)


def _indexed(corners: Array) -> tuple[Array, Array]:
    vertices, triangles = np.unique(corners.reshape(-1, 6), axis=0, return_inverse=True)
    return vertices, triangles.reshape(-1, 3)


def _face(axis: int, side: int) -> Array:
    """[2, 3, 6]: one side of the cube from -1 to 1."""
    square = np.array([[-1, -1, side], [1, -1, side], [1, 1, side], [-1, 1, side]])[::side]
    normals = np.tile([0, 0, side], (4, 1))
    corners = np.hstack([np.roll(part, axis + 1, 1) for part in (square, normals)])
    return corners[[[0, 1, 2], [0, 2, 3]]]


def _round(radius: float, half: float, *, pointed: bool) -> Array:
    """[T, 3, 6]: a tube with flat ends or, for a capsule, with a cone on each."""
    angles = 2 * np.pi * np.arange(SLICES) / SLICES
    out, up = np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1), np.array([0, 0, 1])
    low, high = (np.hstack([radius * out + side * half * up, out]) for side in (-1, 1))
    low_next, high_next = np.roll(low, -1, 0), np.roll(high, -1, 0)
    triangles: list[tuple[Array, ...]] = [(low, low_next, high_next), (low, high_next, high)]
    for side, tube in ((-1, low), (1, high)):
        tip = np.tile([0, 0, side * (half + radius * pointed), 0, 0, side], (SLICES, 1))
        rim = tube if pointed else np.hstack([tube[:, :3], tip[:, 3:]])
        triangles.append((tip, rim, np.roll(rim, -1, 0))[::side])
    return np.concatenate([np.stack(corners, 1) for corners in triangles])
