"""What there is to draw in a MuJoCo model, as the tables that the kernels read."""

import threading
import weakref
from typing import Any

import mujoco
import numpy as np

from sims.raster import shapes
from sims.raster.assets import ASSETS, Span
from sims.raster.kernels import gather, tables
from sims.raster.kernels.tables import Array

_UV_VERSION = 4_000_000
"""MuJoCo 3.3 projects a flat texture onto a primitive along z, and 4.2 wraps it around."""
_scenes: "weakref.WeakValueDictionary[int, RasterScene]" = weakref.WeakValueDictionary()
_lock = threading.Lock()


class RasterScene:
    """It follows changes to the model's colours, sizes, materials and lights.

    A mesh or a texture is read once, when it is first shown.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        counts = (gather.MESH, model.nhfield, model.nmesh, model.ntex)
        self.tables = tables.ModelArrays(
            (_parts(model, "geom"), _parts(model, "site")),
            tables.Materials(*_fields(model, "mat", tables.Materials._fields)),
            model.hfield_size,
            model.mesh_texcoordadr >= 0,
            model.tex_type == int(mujoco.mjtTexture.mjTEXTURE_2D),
            mujoco.mj_version() >= _UV_VERSION,
            np.full((5, max(counts), 2), tables.UNREAD),
        )
        if hasattr(model, "light_type"):  # From MuJoCo 3.3.3.
            directional = model.light_type == int(mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
        else:
            directional = model.light_directional > 0
        head = model.vis.headlight
        lamps = _fields(model, "light", tables.Lamps._fields[:-2])
        self.lamps = tables.Lamps._make(
            [*lamps, directional, (head.ambient, head.diffuse, head.specular)]
        )
        skies = np.flatnonzero(model.tex_type == int(mujoco.mjtTexture.mjTEXTURE_SKYBOX))
        self.sky: Span | None = ASSETS.texture(model, int(skies[0])) if len(skies) else None

    def read_wanted(self) -> bool:
        """Read the assets that the kernels have asked for. Returns whether there were any."""
        model, spans = self.model, self.tables.spans
        if spans.min() > tables.WANTED:
            return False
        for shelf, number in np.argwhere(spans[..., 0] == tables.WANTED).tolist():
            if shelf == tables.PRIMITIVES:
                span = _primitive(number, model.vis.quality)
            elif shelf == tables.TERRAINS:
                span = ASSETS.terrain(model, number)
            elif shelf == tables.TEXTURES:
                span = ASSETS.texture(model, number)
            else:
                span = ASSETS.mesh(model, number, textured=shelf == tables.UV_MESHES)
            spans[shelf, number] = span
        return True


def scene_of(model: mujoco.MjModel) -> RasterScene:
    """The one that a model's cameras share, which must all draw on one thread."""
    with _lock:
        return _scenes.get(id(model)) or _scenes.setdefault(id(model), RasterScene(model))


def _primitive(kind: int, quality: Any) -> Span:
    if kind in (gather.PLANE, gather.BOX):
        return ASSETS.primitive(shapes.cube if kind == gather.BOX else shapes.square)
    if kind == gather.CYLINDER:
        return ASSETS.primitive(shapes.cylinder, quality.numslices)
    make = shapes.capsule if kind == gather.CAPSULE else shapes.sphere
    return ASSETS.primitive(make, quality.numslices, quality.numstacks)


def _parts(model: mujoco.MjModel, kind: str) -> tables.Parts:
    body = getattr(model, f"{kind}_bodyid")
    fixed = (model.body_weldid[body] == 0) & (model.body_mocapid[model.body_rootid[body]] < 0)
    data = getattr(model, f"{kind}_dataid", np.full(len(body), -1, np.int32))
    type_, *rest = _fields(model, kind, ("type", "group", "matid", "size", "rgba"))
    return tables.Parts._make([type_, data, *rest, fixed])


def _fields(model: mujoco.MjModel, kind: str, names: tuple[str, ...]) -> list[Any]:
    return [as_bytes(getattr(model, f"{kind}_{name}")) for name in names]


def as_bytes(flags: Array) -> Array:
    """MuJoCo's versions differ in their type for flags, and the kernels are compiled for one."""
    return flags.view(np.uint8) if flags.dtype == bool else flags
