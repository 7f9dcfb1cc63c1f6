"""A mesh prop as MuJoCo geoms: its surfaces, which are only seen, and convex parts to collide."""

from typing import TYPE_CHECKING

import mujoco
import numpy as np

from sims.tasks.mesh import Mesh

if TYPE_CHECKING:
    from sims.tasks.mesh_reader import Floats, Surface

_MESH = mujoco.mjtGeom.mjGEOM_MESH
_HIDDEN = 3
"""The first geom group that is not drawn."""
_CREASE = np.cos(np.radians(30))
"""A corner is shaded flat if its face is turned by more than this from the mean around it."""


def add_surfaces(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, mesh: Mesh, color: tuple[float, ...]
) -> None:
    """`color` is for those to which the file gives none."""
    for number, surface in enumerate(mesh.load().surfaces):
        name = f"{body.name}/surface{number}"
        _add_mesh(spec, name, surface)
        rgba = (*(surface.color or color), 1.0)
        geom = body.add_geom(type=_MESH, meshname=name, rgba=rgba, contype=0, conaffinity=0, mass=0)
        if surface.texture is not None:
            texture = spec.add_texture(name=name, type=mujoco.mjtTexture.mjTEXTURE_2D)
            texture.height, texture.width, texture.nchannel = surface.texture.shape
            texture.data = surface.texture.tobytes()
            material = spec.add_material(name=name, specular=0)
            material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = geom.material = name


def add_convex_parts(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, mesh: Mesh
) -> list[tuple[mujoco.MjsGeom, float]]:
    """Returns each geom, with its share of their volume."""
    solid = mesh.load().solid
    from sims.convex import collision_parts  # Only now: it needs an extra, which `load` asks for.

    hulls, geoms = collision_parts(solid, mesh.file), []
    volume = sum(hull.volume for hull in hulls)
    for number, hull in enumerate(hulls):
        name = f"{body.name}/hull{number}"
        spec.add_mesh(name=name, uservert=hull.vertices.ravel())
        geoms.append(
            (body.add_geom(type=_MESH, meshname=name, group=_HIDDEN), hull.volume / volume)
        )
    return geoms


def _add_mesh(spec: mujoco.MjSpec, name: str, surface: "Surface") -> None:
    vertices, faces = _indexed(surface.triangles)
    normals, face_normals = _indexed(_normals(vertices, faces))
    mesh = spec.add_mesh(name=name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
    # MuJoCo wants four vertices, and a material may have a single triangle.
    mesh.uservert = np.resize(vertices, (max(len(vertices), 4), 3)).ravel()
    mesh.userface = faces.ravel()
    mesh.usernormal, mesh.userfacenormal = normals.ravel(), face_normals.ravel()
    if surface.uv is not None:
        uv, face_uv = _indexed(surface.uv)
        mesh.usertexcoord, mesh.userfacetexcoord = uv.ravel(), face_uv.ravel()


def _indexed(corners: "Floats") -> tuple["Floats", np.ndarray]:
    """The distinct rows of `corners` [F, 3, N], and the index [F, 3] of each corner's."""
    rows, indices = np.unique(corners.reshape(-1, corners.shape[-1]), axis=0, return_inverse=True)
    return rows, indices.reshape(-1, 3)


def _normals(vertices: "Floats", faces: np.ndarray) -> "Floats":
    """[F, 3, 3]: smooth on curves, and sharp at edges."""
    a, b, c = vertices[faces].swapaxes(0, 1)
    areas, around = np.cross(b - a, c - a)[:, None], np.zeros_like(vertices)
    np.add.at(around, faces, areas)
    flat, smooth = (
        v / np.linalg.norm(v, axis=-1, keepdims=True).clip(1e-30) for v in (areas, around[faces])
    )
    return np.where((flat * smooth).sum(-1, keepdims=True) > _CREASE, smooth, flat)
