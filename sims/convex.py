"""Convex decomposition by CoACD, since physics engines collide only convex meshes."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import coacd
import numpy as np
import trimesh
from numpy.typing import NDArray

from vla.errors import HoneError
from vla.files import atomic_folder, user_path

Floats = NDArray[np.float64]
_VERSION = 1
"""Raise it whenever the same mesh would get other parts, so that the cache is not used."""
_FILE = "parts.npz"
_FACES = 3000
"""A mesh is simplified to this many before it is decomposed."""
_FOOT = 0.001
"""Metres above its lowest point within which a mesh's underside is made flat."""


@dataclass(frozen=True)
class Detail:
    convex: float
    """A closed mesh that fills this share of its convex hull is not decomposed."""
    concavity: float
    """CoACD's threshold: the most that a part may be off, relative to the mesh's size."""
    parts: int
    """The most convex parts."""


_FINE = Detail(convex=0.95, concavity=0.05, parts=48)


def decompose(mesh: Any, simplified: Any, detail: Detail) -> list[Floats]:
    """The vertices [N, 3] of each convex part of a trimesh. CoACD works on `simplified`."""
    if mesh.is_watertight and abs(mesh.volume) >= detail.convex * mesh.convex_hull.volume:
        return [mesh.vertices]
    coacd.set_log_level("error")
    parts = coacd.run_coacd(
        coacd.Mesh(simplified.vertices, simplified.faces),
        threshold=detail.concavity,
        max_convex_hull=detail.parts,
        mcts_iterations=30,
        mcts_nodes=8,
        mcts_max_depth=2,
        seed=0,
    )
    return [points.clip(*mesh.bounds) for points, _ in parts]


def flattened(points: Floats, heights: Iterable[float], within: float) -> Floats:
    """`points`, with those near one of `heights` moved to it. Or it would rock on its facets."""
    points = np.array(points)
    for height in heights:
        points[np.abs(points[:, 2] - height) < within, 2] = height
    return points


def collision_parts(mesh: Any, name: str) -> list[Any]:
    """The convex trimeshes by which an upright mesh collides, cached on disk by its content."""
    digest = hashlib.sha256(f"{_VERSION} {_FINE} {version('coacd')} {len(mesh.faces)}".encode())
    digest.update(np.round(mesh.vertices * 1e7).astype("<i8").tobytes())
    digest.update(mesh.faces.astype("<i8").tobytes())
    folder = cache_folder() / digest.hexdigest()[:32]
    if not (parts := _read(folder)):
        print(f"Finding the convex parts of {name}, to keep in {folder.parent}", file=sys.stderr)
        parts = _solid_parts(mesh)
        if not parts:
            raise HoneError(f"{name} has no solid part to collide by. Give its walls a thickness.")
        _write(folder, parts)
    return [trimesh.convex.convex_hull(points) for points in parts]


def cache_folder() -> Path:
    return user_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "hone", "meshes")


def _solid_parts(mesh: Any) -> list[Floats]:
    many = len(mesh.faces) > _FACES
    simplified = mesh.simplify_quadric_decimation(face_count=_FACES) if many else mesh
    foot, within = mesh.bounds[:1, 2], min(_FOOT, mesh.extents[2] / 4)
    parts = [flattened(points, foot, within) for points in decompose(mesh, simplified, _FINE)]
    # Clipping and flattening may leave a sliver with no volume, which MuJoCo refuses.
    solid = [own for own in parts if np.linalg.eigvalsh(np.cov(own.T))[0] > 2e-5**2]
    return [np.array(trimesh.convex.convex_hull(points).vertices) for points in solid]


def _read(folder: Path) -> list[Floats]:
    """Nothing if the entry is missing. A damaged one is removed."""
    if not os.path.isdir(folder):
        return []
    try:
        with (folder / _FILE).open("rb") as file:
            return list(np.load(file).values())
    except (OSError, ValueError, EOFError, BadZipFile):
        shutil.rmtree(folder, ignore_errors=True)
        return []


def _write(folder: Path, parts: list[Floats]) -> None:
    try:
        with atomic_folder(folder) as partial:
            np.savez(partial / _FILE, *parts)
    except HoneError as error:
        if not os.path.isdir(folder):  # Else another process was quicker.
            print(f"Warning: {error} XDG_CACHE_HOME names the place.", file=sys.stderr)
