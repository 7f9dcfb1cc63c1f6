"""Reads an OBJ, STL or GLB file into a prop's frame: metres, z up, and the origin halfway up."""

import functools
import io
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import trimesh
from numpy.typing import NDArray
from PIL import Image

from vla.errors import HoneError
from vla.files import refuse_lfs_pointer

if TYPE_CHECKING:
    from sims.tasks.props import Mesh

Floats = NDArray[np.float64]
_FORMATS = ("obj", "stl", "glb", "gltf")
_UPRIGHT = {
    "x": (-90, (0, 1, 0)),
    "y": (90, (1, 0, 0)),
    "z": (0, (1, 0, 0)),
    "-x": (90, (0, 1, 0)),
    "-y": (-90, (1, 0, 0)),
    "-z": (180, (1, 0, 0)),
}
"""The degrees, and the axis, of the turn that takes each direction to +z."""
_COMPRESSED = re.compile(rb'"extensionsRequired"\s*:\s*\[[^]]*(draco|meshopt)')
_FLAT = 1e-4
"""A mesh that is thinner than this share of its length has no volume."""
_SPECK = 1e-10
"""Square metres. MuJoCo refuses a surface with no area, and none this small can be seen."""
_TEXTURE_PIXELS = 512
_PALETTE = 16
"""The most colours that are kept of a mesh whose vertices or faces have their own."""


@dataclass(frozen=True)
class Surface:
    """The triangles of one material."""

    triangles: Floats
    """[F, 3, 3]."""
    color: tuple[float, ...] | None = None
    """RGB from 0 to 1, if the file gives one. It multiplies the texture."""
    texture: NDArray[np.uint8] | None = None
    """RGB [H, W, 3]."""
    uv: Floats | None = None
    """[F, 3, 2]: of each corner in the texture, across and down."""


@dataclass(frozen=True)
class Geometry:
    solid: Any
    """The whole as one trimesh."""
    surfaces: list[Surface]


class _Companions(trimesh.resolvers.FilePathResolver):  # type: ignore[misc]
    """Finds a mesh's materials and textures, and notes the ones that trimesh would do without."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), allow_anywhere=True)
        self.missing: list[str] = []

    def get(self, name: str) -> bytes:
        try:
            data = super().get(name.replace("\\", "/"))
            if Path(name.strip()).suffix.lower() in Image.registered_extensions():
                Image.open(io.BytesIO(data)).load()
        except (OSError, ValueError):
            self.missing.append(name.strip())
            raise
        return data


def read(mesh: "Mesh") -> Geometry:
    """The result is shared, so do not change it."""
    path = Path(mesh.file)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise HoneError(
            f"Cannot read the mesh {path}: {error.strerror}. Check the path. For a file beside "
            f'your task, give Path(__file__).with_name("{path.name}").'
        ) from error
    return _geometry(mesh, data)


@functools.lru_cache(maxsize=32)
def _geometry(mesh: "Mesh", data: bytes) -> Geometry:
    path = Path(mesh.file)
    kind = path.suffix.lower()[1:]
    pieces = _parse(path, kind, data, materials=mesh.materials)
    degrees, axis = _UPRIGHT[mesh.up or _usual_up(path, kind, data)]
    turn = trimesh.transformations.rotation_matrix(np.radians(degrees), axis)[:3, :3].round()
    corners = [mesh.scale * piece.triangles @ turn.T for piece in pieces]
    points = np.concatenate(corners).reshape(-1, 3)
    variances = np.linalg.eigvalsh(np.cov(points.T))
    if variances[0] <= _FLAT**2 * variances[-1]:
        raise HoneError(
            f"{path} is flat, so it has no volume. Give it a thickness, or use a thin box."
        )
    low, high = points.min(0), points.max(0)
    middle = (low + high) / 2
    if mesh.origin == "file":
        if (low[:2] > 0).any() or (high[:2] < 0).any():
            raise HoneError(f'The origin of {path} is beside the mesh. Leave out origin="file".')
        middle[:2] = 0
    solid = trimesh.Trimesh(points - middle, np.arange(len(points)).reshape(-1, 3))
    solid.update_faces(solid.nondegenerate_faces())
    order = slice(None)
    if solid.is_watertight and solid.volume < 0:  # Inside out: only the far side would be drawn.
        solid.invert()
        order = slice(None, None, -1)
    surfaces = []
    for piece, own in zip(pieces, corners, strict=True):
        triangles = (own - middle)[:, order]
        if mesh.materials:
            surfaces += _surfaces(piece, triangles, order, linear=kind.startswith("gl"))
        else:
            surfaces.append(Surface(triangles))
    visible = [own for own in surfaces if trimesh.triangles.area(own.triangles).sum() > _SPECK]
    return Geometry(solid, visible)


def _parse(path: Path, kind: str, data: bytes, *, materials: bool) -> list[Any]:
    """A trimesh for each node and material, in the file's own frame."""
    if kind not in _FORMATS:
        raise HoneError(f"{path} is not a mesh format that Hone reads. Export OBJ, STL or GLB.")
    if not data.strip():
        raise HoneError(f"{path} is empty. Export it again.")
    refuse_lfs_pointer(data, str(path))
    if kind.startswith("gl") and _COMPRESSED.search(data):
        raise HoneError(f"{path} has compressed geometry. Export it without Draco or meshopt.")
    if kind == "obj":
        data = data.replace(b"\t", b" ")  # The format allows tabs, and trimesh does not.
    logging.getLogger("trimesh").setLevel(logging.CRITICAL)
    companions = _Companions(path)
    try:
        with np.errstate(all="ignore"):
            scene = trimesh.load_scene(
                io.BytesIO(data), kind, companions, process=False, skip_materials=not materials
            )
            pieces = [own for own in scene.dump() if len(getattr(own, "faces", ()))]
            finite = all(np.isfinite(piece.triangles).all() for piece in pieces)
    except Exception as error:  # Each format's parser fails in its own ways.
        cause = f"lacks {companions.missing[0]}" if companions.missing else f"is damaged ({error})"
        raise HoneError(f"{path} {cause}. Export it again.") from error
    if not pieces:
        raise HoneError(
            f"{path} has no triangles: it is cut off, a point cloud, or not {kind.upper()} at all. "
            "Export it again as a mesh."
        )
    if not finite:
        raise HoneError(
            f"{path} has vertices that are NaN or infinite. Repair and export it again."
        )
    if companions.missing:
        raise HoneError(
            f"{path} takes its colours from {companions.missing[0]}, which is missing or damaged. "
            "Put it beside the mesh, or give the prop a color."
        )
    return pieces


def _usual_up(path: Path, kind: str, data: bytes) -> str:
    if kind == "obj" and b"# Blender" in data[:64]:
        raise HoneError(
            f"{path} is from Blender, which may have exported it with y or z up. "
            'Give up="y" for Blender\'s default, or up="z".'
        )
    return "y" if kind.startswith("gl") else "z"


def _surfaces(piece: Any, triangles: Floats, order: slice, *, linear: bool) -> list[Surface]:
    """glTF's colours are `linear`, and all others sRGB."""

    def rgb(color: Any) -> tuple[float, ...]:
        return tuple(((np.asarray(color[:3]) / 255) ** (1 / 2.2 if linear else 1)).tolist())

    visual = piece.visual
    if visual.kind in ("vertex", "face"):
        strip = Image.fromarray(np.ascontiguousarray(visual.face_colors[None, :, :3]))
        colors = np.asarray(strip.quantize(_PALETTE).convert("RGB"))[0]
        return [Surface(triangles[(colors == c).all(1)], rgb(c)) for c in np.unique(colors, axis=0)]
    material = getattr(visual, "material", None)
    if isinstance(material, trimesh.visual.material.PBRMaterial):
        image, color = material.baseColorTexture, material.baseColorFactor
    elif material is not None and material.kwargs:  # Else it is trimesh's own placeholder.
        image = material.image
        color = None if image else material.diffuse  # As in Blender, a texture replaces Kd.
    else:
        return [Surface(triangles)]
    if image is None or visual.uv is None:
        return [Surface(triangles, None if color is None else rgb(color))]
    image = image.convert("RGB")
    image.thumbnail((_TEXTURE_PIXELS,) * 2)
    uv = (visual.uv[piece.faces] * (1, -1) + (0, 1))[:, order]
    return [Surface(triangles, (1, 1, 1) if color is None else rgb(color), np.asarray(image), uv)]
