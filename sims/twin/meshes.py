"""From a carved solid or a scan to an object: a small textured mesh, and convex hulls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import trimesh
import xatlas
from scipy import ndimage
from skimage.measure import marching_cubes

from sims import convex
from sims.twin.carving import VoxelGrid
from sims.twin.optics import Floats, transformed, yawed
from sims.twin.scene_edits import TexturedMesh
from sims.twin.table import PosedImage

Mesh = Any
Paint = Callable[[Floats, Floats], Floats]
"""The colours [N, 3] at points that have these normals. NaN where they are not known."""
FACES, _SIDE = 300, 128
_SIDES, _SLOPES = 12, (-100, -0.4, 0.4, 100)
"""The directions in which a hull has its corners."""
_COARSE = convex.Detail(convex=0.8, concavity=0.08, parts=16)


@dataclass(frozen=True)
class ObjectMesh:
    """In its own frame, whose origin is the middle of its extents."""

    skin: TexturedMesh
    hulls: list[Mesh]
    pose: Floats
    round: bool

    @property
    def size(self) -> Floats:
        return np.ptp(self.skin.vertices, axis=0)


def surface(solid: VoxelGrid) -> Mesh:
    """In the table's frame."""
    filled = np.pad(ndimage.gaussian_filter(solid.filled, (0, 1, 1)), [(0, 1), (0, 0), (0, 0)])
    vertices, faces, *_ = marching_cubes(filled.T, 0.5, spacing=(solid.step,) * 3)
    parts = trimesh.Trimesh(vertices + solid.origin, faces).split(only_watertight=False)
    whole = max(parts, key=lambda part: part.area)
    whole.fix_normals()
    return whole


def shape(whole: Mesh, paint: Paint, faces: int = FACES) -> ObjectMesh:
    """`whole` stands on the table, and `paint` takes points in the table's frame."""
    outline = cv2.convexHull(whole.vertices[:, :2].astype(np.float32))
    middle, sides, angle = cv2.minAreaRect(outline)
    yaw = np.radians(angle + 90 * (sides[0] < sides[1]))
    pose = yawed((*middle, whole.bounds[:, 2].mean()), yaw)
    own = whole.copy().apply_transform(np.linalg.inv(pose))
    small = own.simplify_quadric_decimation(face_count=faces) if len(own.faces) > faces else own
    scale = own.extents / small.extents
    small = small.copy().apply_translation(-small.bounds.mean(0)).apply_scale(scale)
    skin = _baked(small, lambda at, normals: paint(transformed(at, pose), normals @ pose[:3, :3].T))
    hulls = [_hull(points) for points in convex.decompose(own, small, _COARSE)]
    return ObjectMesh(skin, hulls, pose, cv2.contourArea(outline) < 0.86 * np.prod(sides))


def colours_from_images(images: Sequence[PosedImage], gains: Floats) -> Paint:
    """The median of the images that face each point best, without the light that a twin adds."""

    def paint(points: Floats, normals: Floats) -> Floats:
        colours, facing = [], []
        for image, gain in zip(images, gains, strict=True):
            own, inside = image.sample((points - 0.001 * normals)[None].astype(np.float32))
            ways = image.pose[:3, 3] - points
            facing.append(inside[0] * (ways * normals).sum(1) / np.linalg.norm(ways, axis=1))
            colours.append(np.where(facing[-1][:, None] > 0.25, own[0] * gain, np.nan))
        best = np.take_along_axis(np.array(colours), np.argsort(facing, 0)[-5:, :, None], 0)
        usual = np.ma.median(np.ma.masked_invalid(best), 0).filled(np.nan)
        return usual / (0.6 + 0.39 * normals[:, 2:].clip(0))

    return paint


def obj(vertices: Floats, faces: Any, uv: Floats | None = None) -> str:
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    if uv is not None:
        mesh.visual = trimesh.visual.TextureVisuals(uv=uv * (1, -1) + (0, 1))
    text = trimesh.exchange.obj.export_obj(mesh, include_normals=False, digits=5, header=None)
    return "".join(line for line in text.splitlines(True) if not line.startswith(("mtl", "usemtl")))


def _baked(mesh: Mesh, paint: Paint) -> TexturedMesh:
    atlas, packing = xatlas.Atlas(), xatlas.PackOptions()
    packing.resolution, packing.padding = _SIDE, 2
    atlas.add_mesh(mesh.vertices, mesh.faces)
    atlas.generate(pack_options=packing)
    sources, faces, uv = atlas[0]
    vertices, owners = mesh.vertices[sources], np.full((_SIDE, _SIDE), -1, np.int32)
    corners = uv[faces] * _SIDE - 0.5
    for number, own in enumerate(corners):
        cv2.fillConvexPoly(owners, (16 * own).astype(np.int32), number, shift=4)
    rows, columns = np.nonzero(owners >= 0)
    face, flat = owners[rows, columns], np.pad(corners, [(0, 0), (0, 0), (0, 1)])
    with np.errstate(all="ignore"):
        shares = trimesh.triangles.points_to_barycentric(flat[face], np.c_[columns, rows, 0 * rows])
    shares = np.nan_to_num(shares, nan=1, posinf=1).clip(1e-6, 1)
    points = (shares[..., None] * vertices[faces[face]]).sum(1) / shares.sum(1, keepdims=True)
    image = np.full((_SIDE, _SIDE, 3), np.nan)
    image[rows, columns] = paint(points, mesh.face_normals[face])
    nearest = ndimage.distance_transform_edt(np.isnan(image[..., 0]), None, False, True)
    image = np.nan_to_num(image[tuple(nearest)], nan=128).clip(0, 255).astype(np.uint8)
    return TexturedMesh(np.array(vertices), faces.astype(int), uv.astype(float), image)


def _hull(points: Floats) -> Mesh:
    """With few corners. Its foot and its top are flat, or objects would rock on their facets."""
    box = trimesh.creation.box(bounds=trimesh.PointCloud(points).bounds)
    if trimesh.convex.convex_hull(points).volume > 0.95 * box.volume:
        return box
    points = convex.flattened(points, box.bounds[:, 2], min(0.002, box.extents[2] / 4))
    turns = np.linspace(0, 2 * np.pi, _SIDES, endpoint=False)
    ways = [(np.cos(turn), np.sin(turn), slope) for turn in turns for slope in _SLOPES]
    return trimesh.convex.convex_hull(points[(points @ (ways / box.extents).T).argmax(0)])
