"""A compiled model's geoms as points, and meshes as a few small convex pieces."""

import itertools

import mujoco
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))


def quaternion(turn: Floats) -> Floats:
    """Of a rotation matrix, or of a pose [4, 4]."""
    found = np.zeros(4)
    mujoco.mju_mat2Quat(found, np.ascontiguousarray(turn[:3, :3]).ravel())
    return found


def is_mesh(model: mujoco.MjModel, geom: int) -> bool:
    return bool(model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH)


def collides(model: mujoco.MjModel, geom: int) -> bool:
    """Whether `geom` is among its link's shapes that are likeliest to hit a plain object."""
    bits = model.geom_contype | model.geom_conaffinity
    rank = (bits != 0) + (bits & 1)
    rank[model.pair_geom1] = rank[model.pair_geom2] = 2
    links = model.body_weldid[model.geom_bodyid]
    return bool(rank[geom] == rank[links == links[geom]].max())


def points(model: mujoco.MjModel, geom: int) -> Floats:
    """[N, 3], in the geom's frame: a mesh's vertices, or the corners of a box around a shape."""
    if not is_mesh(model, geom):
        return model.geom_aabb[geom, :3] + _CORNERS * model.geom_aabb[geom, 3:]
    mesh = model.geom_dataid[geom]
    return model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(float)


def faces(model: mujoco.MjModel, geom: int) -> NDArray[np.int32]:
    """[F, 3]: the triangles of a mesh geom, as indices of its `points`."""
    mesh = model.geom_dataid[geom]
    return model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]


def hull(cloud: Floats, detail: int) -> Floats | None:
    """The points of `cloud` that lie farthest along some directions, or None if it is flat.

    The directions are those to the surface of a cubic lattice with `detail` points on an edge.
    """
    centred = cloud - cloud.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(cloud))
    if variances[0] < 1e-5**2:
        return None
    lattice = np.array(list(itertools.product(np.linspace(-1, 1, detail), repeat=3)))
    directions = lattice[np.abs(lattice).max(1) == 1]
    rounded = centred @ axes / np.sqrt(variances)  # So that a thin part keeps its outline.
    return cloud[np.unique((directions @ rounded.T).argmax(1))]


def slices(cloud: Floats, triangles: NDArray[np.int32], axis: Floats, count: int) -> list[Floats]:
    """A mesh cut across `axis` into `count` equal slabs: the points that bound each."""
    depth = cloud @ axis
    cuts = np.linspace(depth.min(), depth.max(), count + 1)
    start, end = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    sections = []
    for cut in cuts:
        crossing = (depth[start] < cut) != (depth[end] < cut)
        a, b = start[crossing], end[crossing]
        share = (cut - depth[a]) / (depth[b] - depth[a])
        sections.append(cloud[a] + share[:, None] * (cloud[b] - cloud[a]))
    slabs = [
        np.vstack([cloud[(depth >= low) & (depth <= high)], *sections[i : i + 2]])
        for i, (low, high) in enumerate(itertools.pairwise(cuts))
    ]
    return [slab for slab in slabs if len(slab)]
