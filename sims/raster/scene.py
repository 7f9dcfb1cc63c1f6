"""What there is to draw in a MuJoCo model, as the tables that the kernels read."""

import functools

import mujoco
import numpy as np

from sims.raster import shapes
from sims.raster.assets import ASSETS, Span
from sims.raster.kernels import CUBE_MAP, ITEM, LIGHT, PLANAR, UV
from sims.raster.shapes import Array

_Geom = mujoco.mjtGeom
PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH, SDF = (
    int(getattr(_Geom, f"mjGEOM_{name}"))
    for name in "PLANE HFIELD SPHERE CAPSULE ELLIPSOID CYLINDER BOX MESH SDF".split()  # noqa: SIM905
)
_PRIMITIVES = {
    PLANE: shapes.square,
    BOX: shapes.cube,
    CYLINDER: shapes.cylinder,
    **dict.fromkeys((SPHERE, CAPSULE, ELLIPSOID), shapes.sphere),
}
_GREY = np.array([0.5, 0.5, 0.5, 1], np.float32)
"""MuJoCo's default colour. Any other on a geom wins over its material's."""
_RGB = int(mujoco.mjtTextureRole.mjTEXROLE_RGB)
_MOST_LIGHTS = 8
_LOOKS = (
    *(f"{kind}_{name}" for kind in ("geom", "site") for name in ("size", "rgba", "matid", "group")),
    *(
        f"mat_{name}"
        for name in ("rgba", "texid", "texrepeat", "specular", "shininess", "emission")
    ),
    "geom_type",
    "geom_dataid",
)
_LIGHTS = ("active", "ambient", "diffuse", "specular", "attenuation", "cutoff", "exponent")


def unsupported(model: mujoco.MjModel) -> str | None:
    """What the model has that would be missing from its frames, if anything."""
    spatial = model.wrap_type[model.tendon_adr] != int(mujoco.mjtWrap.mjWRAP_JOINT)
    drawn = spatial & (model.tendon_rgba[:, 3] > 0) & (model.tendon_group < 3)
    found = {"skins": model.nskin, "flexes": model.nflex, "visible tendons": drawn.any()}
    return next((name for name, present in found.items() if present), None)


class Scene:
    """It follows changes to the model's colours, sizes, materials and lights.

    Meshes and textures are read once.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        self._looks = [getattr(model, name) for name in _LOOKS]
        headlight = model.vis.headlight
        self._lamps = [getattr(model, f"light_{name}") for name in _LIGHTS]
        self._lamps += [headlight.ambient, headlight.diffuse, headlight.specular]
        self._mesh = functools.cache(functools.partial(ASSETS.mesh, model))
        self._terrain = functools.cache(functools.partial(ASSETS.terrain, model))
        self._texture = functools.cache(functools.partial(ASSETS.texture, model))
        self._item = functools.lru_cache(4096)(self._item_of)
        self._items = functools.lru_cache(4)(self._items_of)
        self._lights = functools.lru_cache(4)(self._lights_of)
        skies = np.flatnonzero(model.tex_type == int(mujoco.mjtTexture.mjTEXTURE_SKYBOX))
        self.sky: Span = self._texture(int(skies[0])) if len(skies) else (-1, -1)

    def items(self, option: mujoco.MjvOption) -> Array:
        """An ITEM for each visible geom and site. It is the same array while none changes."""
        groups = option.geomgroup.tobytes(), option.sitegroup.tobytes()
        return self._items(*groups, b"".join(self._looks))

    def lights(self) -> Array:
        """A LIGHT for each that is on, the headlight first."""
        return self._lights(self.model.vis.headlight.active, b"".join(self._lamps))

    def _items_of(self, geom_groups: bytes, site_groups: bytes, looks: bytes) -> Array:
        model, rows = self.model, []
        materials = b"".join(self._looks[8:14])
        for kind, groups, first in (("geom", geom_groups, 0), ("site", site_groups, model.ngeom)):
            group, type_, size, rgba, matid = (
                getattr(model, f"{kind}_{name}")
                for name in ("group", "type", "size", "rgba", "matid")
            )
            data = model.geom_dataid if kind == "geom" else np.full(len(group), -1)
            shown = np.frombuffer(groups, np.uint8)[group.clip(0, len(groups) - 1)]
            for i in np.flatnonzero(shown).tolist():
                own = int(type_[i]), int(data[i]), size[i].tobytes(), rgba[i].tobytes()
                rows.append(self._item(first + i, *own, int(matid[i]), materials))
        items = np.frombuffer(bytearray().join(rows), ITEM)
        return items[items["rgba"][:, 3] > 0]

    def _item_of(
        self, index: int, kind: int, data: int, sizes: bytes, colour: bytes, material: int, _: bytes
    ) -> bytes:
        model, item = self.model, np.zeros((), ITEM)
        size, rgba = np.frombuffer(sizes), np.frombuffer(colour, np.float32)
        texture = int(model.mat_texid[material, _RGB]) if material >= 0 else -1
        has_uv = kind in (MESH, SDF) and texture >= 0 and model.mesh_texcoordadr[data] >= 0
        scale = self._shape(item, kind, data, size, textured=bool(has_uv))

        body = np.concatenate([model.geom_bodyid, model.site_bodyid])[index]
        is_fixed = model.body_weldid[body] == 0 and model.body_mocapid[model.body_rootid[body]] < 0
        item["pose"], item["rgba"], item["specular"], item["shininess"] = index, rgba, 0.5, 64
        if material >= 0:
            item["rgba"] = model.mat_rgba[material] if (rgba == _GREY).all() else rgba
            item["specular"] = model.mat_specular[material]
            item["shininess"] = 128 * model.mat_shininess[material]
            item["emission"] = model.mat_emission[material]
        item["background"] = is_fixed and item["rgba"][3] >= 1
        item["texture"] = self._texture(texture) if texture >= 0 else (-1, -1)
        if texture < 0 or has_uv:
            item["mapping"] = UV
            return item.tobytes()

        # MuJoCo takes texture coordinates from a shape's own, and only some come at their size.
        presized, is_uniform = kind in (PLANE, HFIELD, MESH, SDF), model.mat_texuniform[material]
        extent = np.where(size > 0, size, 1) if presized else scale
        if model.tex_type[texture] == mujoco.mjtTexture.mjTEXTURE_2D:
            repeat = np.append(model.mat_texrepeat[material], 1)
            item["mapping"], item["texture_scale"] = PLANAR, repeat / (1 if is_uniform else extent)
        else:
            item["mapping"] = CUBE_MAP
            item["texture_scale"] = (extent if is_uniform else 1) / (1 if presized else scale)
        return item.tobytes()

    def _shape(self, item: Array, kind: int, data: int, size: Array, *, textured: bool) -> Array:
        """Fill in its triangles and their size. Returns their scale."""
        model = self.model
        if kind in (MESH, SDF):
            item["levels"], scale = self._mesh(data, textured=textured), np.ones(3)
        elif kind == HFIELD:
            item["levels"], scale = self._terrain(data), model.hfield_size[data, :3]
        else:
            item["levels"] = ASSETS.primitive(_PRIMITIVES[kind])
            scale = size[{SPHERE: [0] * 3, CAPSULE: [0] * 3, CYLINDER: [0, 0, 1]}.get(kind, ...)]
        if kind == PLANE:
            far = model.vis.map.zfar * model.stat.extent
            scale = np.array([size[0] or far, size[1] or far, 1])
        item["scale"] = scale = scale.clip(min=1e-9)
        item["stretch"] = size[1] * (kind == CAPSULE)
        if kind in (MESH, SDF):
            vertices = model.mesh_vert[model.mesh_vertadr[data] :][: model.mesh_vertnum[data]]
            item["radius"] = item["detail"] = np.linalg.norm(np.abs(vertices).max(0))
        else:
            item["radius"], item["detail"] = np.linalg.norm(scale) + item["stretch"], scale[0]
        return scale

    def _lights_of(self, has_headlight: int, lamps: bytes) -> Array:
        model, headlight = self.model, self.model.vis.headlight
        on = np.flatnonzero(model.light_active)
        lights = np.zeros(1 + len(on), LIGHT)
        lights["pose"], lights["directional"] = np.append(-1, on), True
        for name in ("ambient", "diffuse", "specular"):
            lights[name] = np.vstack(
                [getattr(headlight, name), getattr(model, f"light_{name}")[on]]
            )
        own = lights[1:]
        if hasattr(model, "light_type"):  # From MuJoCo 3.3.3.
            directional = int(mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
            own["directional"] = model.light_type[on] == directional
        else:
            own["directional"] = model.light_directional[on]
        own["attenuation"], own["exponent"] = model.light_attenuation[on], model.light_exponent[on]
        own["cutoff"] = np.cos(np.radians(model.light_cutoff[on]))
        return lights[0 if has_headlight else 1 :][:_MOST_LIGHTS]
