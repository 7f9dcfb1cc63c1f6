"""A scanning app's GLB, OBJ or PLY, in metres and upright, where the images show the object."""

import logging
from pathlib import Path
from typing import Any, Literal

import numpy as np
import trimesh
from scipy.spatial import KDTree

from sims.tasks.props import Up
from sims.twin.meshes import Mesh, Paint
from sims.twin.optics import Floats, yawed
from vla.errors import HoneError

Units = Literal["m", "cm", "mm", "in"]
METRES: dict[Units, float] = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
_KINDS = (".glb", ".gltf", ".obj", ".ply", ".stl")
_MISFIT = 0.012
"""The most metres between the outlines of a scan and of the object in the images."""
_WAYS = trimesh.creation.icosphere(2).vertices


def read_scan(path: Path) -> Mesh:
    if path.suffix.lower() not in _KINDS:
        raise HoneError(f"{path} is no mesh that Hone reads. Export it as GLB, OBJ or PLY.")
    if not path.is_file():
        raise HoneError(f"{path} does not exist. Check the path, which is from the scene's file.")
    logging.getLogger("trimesh").setLevel(logging.CRITICAL)
    try:
        mesh = trimesh.load_mesh(path, path.suffix.lower()[1:])
        if len(mesh.faces) > 3 and np.isfinite(mesh.vertices).all() and mesh.extents.min() > 0:
            return mesh
    except Exception as error:  # Each format's parser fails in its own ways.
        raise HoneError(f"{path} is damaged ({error}). Export it again.") from error
    raise HoneError(f"{path} has no solid surface. Export a mesh, and not a cloud of points.")


def placed(
    scan: Mesh, name: str, units: Units | None, up: Up | None, seen: Mesh | None, at: Any
) -> tuple[Mesh, Paint, str]:
    """The scan on the table, its colours, and its units.

    What is not given is whatever makes it most like the object that was `seen`, if one was.
    """
    size, corners = scan.extents.max(), scan.convex_hull.vertices
    if not units and seen:
        misses = {key: abs(np.log(own * size / seen.extents.max())) for key, own in METRES.items()}
        units = min(misses, key=misses.__getitem__)
    if not (units := units or ("m" if size < 0.6 else "mm" if size > 25 else None)):
        raise HoneError(f"{name} is {size:.3g} across. Say of what, with units: m, cm, mm or in.")
    if not (up or seen):
        up = "y" if name.lower().endswith((".glb", ".gltf")) else "z"  # As glTF lays down.
    tries = []
    for way in [up] if up else ["z", "y", "x", "-z", "-y", "-x"]:
        axis = np.eye(3)["xyz".index(way[-1])] * (-1 if way[0] == "-" else 1)
        upright = trimesh.geometry.align_vectors(axis, (0, 0, 1)) * ([METRES[units]] * 3 + [1])
        for yaw in np.radians(np.arange(0, 360, 3) if seen else [0]):
            pose = yawed(0, yaw) @ upright
            points = corners @ pose[:3, :3].T
            middle = seen.bounds.mean(0)[:2] if seen else at
            pose[:3, 3] = *middle - (points.min(0) + points.max(0))[:2] / 2, -points[:, 2].min()
            tries.append((_reach(points + pose[:3, 3]), pose))
    theirs = _reach(seen.convex_hull.vertices) if seen else tries[0][0]
    misfits = [np.sqrt(np.mean((own - theirs) ** 2)) for own, _ in tries]
    if (misfit := min(misfits)) > _MISFIT:
        raise HoneError(
            f"{name} is {1e3 * misfit:.0f} mm off the shape of the object at its place. Cut away "
            "any table that was scanned with it, and check its units, up and at."
        )
    pose = tries[int(np.argmin(misfits))][1]
    mesh = scan.copy().apply_transform(pose)
    plain = trimesh.Trimesh(mesh.vertices, mesh.faces)
    return plain, _paint(mesh), units


def _reach(points: Floats) -> Floats:
    """How far they go in each of many directions."""
    return (points @ _WAYS.T).max(0)


def _paint(mesh: Mesh) -> Paint:
    points, faces = trimesh.sample.sample_surface(mesh, 30000, seed=0)
    shares = trimesh.triangles.points_to_barycentric(mesh.triangles[faces], points)[..., None]
    visual, corners = mesh.visual, mesh.faces[faces]
    if visual.kind == "texture":
        material = getattr(visual.material, "to_simple", lambda: visual.material)()
        if visual.uv is not None and getattr(material, "image", None) is not None:
            uv = (shares * visual.uv[corners]).sum(1)
            colours = trimesh.visual.uv_to_color(uv, material.image)
        else:
            colours = (shares * material.main_color).sum(1)
    else:
        colours = (shares * visual.vertex_colors[corners]).sum(1)
    tree = KDTree(points)
    return lambda points, normals: colours[tree.query(points)[1], :3].astype(float)
