"""From MuJoCo's arrays to the items and lights of one view. They are read again for each frame."""

import math
from typing import Any

from sims.raster.kernels import tables
from sims.raster.kernels.jit import called, kernel
from sims.raster.kernels.tables import Array, Frustum, Lamps, ModelArrays, Parts, Signed
from sims.raster.kernels.vectors import Vector, dot, length, plus, row, turned

PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH, SDF = range(9)
"""As in mjtGeom."""
_RGB = 1
"""As in mjtTextureRole."""
_OPAQUE = 0.995
_GREY = 0.5, 0.5, 0.5, 1.0
"""MuJoCo's default colour. Any other on a geom wins over its material's."""


@kernel
def gather_items(
    items: Array,
    model: ModelArrays,
    poses: tuple[tuple[Array, Array], tuple[Array, Array]],
    groups: tuple[Array, Array],
    flags: tuple[bool, bool, float],
    view: Array,
    lens: Frustum,
    levels: Array,
) -> tuple[int, int]:
    """Fill `items` [2, N] with what is opaque and fixed to the world, and with the rest.

    Returns their counts. Those whose assets are unread are left out, and the assets marked WANTED.
    `flags` are whether textures and fixed parts are shown, and a factor on the others' alpha.
    `view` [4, 3] is the camera's axes and its position.
    """
    fixed = moving = 0
    for kind in range(2):
        parts, (positions, rotations), shown = model.parts[kind], poses[kind], groups[kind]
        for i in range(len(parts.type)):
            if not shown[min(max(parts.group[i], 0), 5)] or (parts.fixed[i] and not flags[1]):
                continue
            item = items[1, moving]
            _paint(item, model, parts, i, 1.0 if parts.fixed[i] else flags[2])
            pose = plus(row(positions, i), -1.0, row(view, 3)), rotations[i]
            if item.rgba[3] <= 0 or not _place(
                item, model, parts, i, flags[0], pose, view, lens, levels
            ):
                continue
            # MuJoCo blends each transparent geom twice.
            item.rgba[3] = 1 - (1 - item.rgba[3]) ** 2 if item.rgba[3] < _OPAQUE else 1.0
            if parts.fixed[i] and item.rgba[3] == 1:
                items[0, fixed] = item
                fixed += 1
            else:
                moving += 1
    return fixed, moving


@called
def _paint(item: Any, model: ModelArrays, parts: Parts, i: int, fading: float) -> None:
    materials, material, is_grey = model.materials, parts.matid[i], True
    for channel in range(4):
        item.rgba[channel] = parts.rgba[i, channel]
        is_grey &= parts.rgba[i, channel] == _GREY[channel]
    item.specular, item.shininess, item.emission = 0.5, 64.0, 0.0
    if 0 <= material < len(materials.rgba):
        item.specular, item.emission = materials.specular[material], materials.emission[material]
        item.shininess = 128 * materials.shininess[material]
        for channel in range(4 * is_grey):
            item.rgba[channel] = materials.rgba[material, channel]
    item.rgba[3] *= fading


@called
def _place(
    item: Any,
    model: ModelArrays,
    parts: Parts,
    i: int,
    textured: bool,
    pose: tuple[Vector, Array],
    view: Array,
    lens: Frustum,
    levels: Array,
) -> bool:
    """Fill in its shape and its texture. Returns whether it is to be drawn."""
    kind, data, material, size = parts.type[i], parts.dataid[i], parts.matid[i], row(parts.size, i)
    (offset, rotation), materials, texture = pose, model.materials, -1
    if textured and 0 <= material < len(materials.rgba):
        texture = materials.texid[material, _RGB]
    shelf, number, scale = Signed(tables.PRIMITIVES), Signed(kind), size
    if kind == MESH or kind == SDF:  # noqa: SIM109
        if not 0 <= data < len(model.has_uv):
            return False
        shelf = tables.UV_MESHES if texture >= 0 and model.has_uv[data] else tables.MESHES
        number, scale = data, (1.0, 1.0, 1.0)
    elif kind == HFIELD:
        if not 0 <= data < len(model.hfield_size):
            return False
        shelf, number, scale = tables.TERRAINS, data, row(model.hfield_size, data)
    elif kind == PLANE:
        scale = size[0] if size[0] > 0 else lens.far, size[1] if size[1] > 0 else lens.far, 1.0
    elif kind == SPHERE or kind == CAPSULE:  # noqa: SIM109
        scale = size[0], size[0], size[0]
    elif kind == CYLINDER:
        scale = size[0], size[0], size[1]
    if not 0 <= kind <= SDF or texture >= len(model.is_flat):
        return False
    if not _is_read(model.spans, shelf, number):
        return False
    scale = max(scale[0], 1e-9), max(scale[1], 1e-9), max(scale[2], 1e-9)
    level, last = model.spans[shelf, number, 0], model.spans[shelf, number, 1]
    stretch, centre = size[1] if kind == CAPSULE else 0.0, turned(view, offset)
    radius, detail = length(scale) + stretch, scale[0]
    if kind >= MESH:
        radius = detail = levels[last, 5]
    if not _in_view(centre, radius, lens):
        return False
    if texture >= 0 and not _is_read(model.spans, tables.TEXTURES, texture):
        return False

    pixels = detail * lens.focal_y / lens.samples / max(centre[2] - detail / 2, lens.near)
    while level < last and levels[level, 4] < pixels:
        level += 1
    item.level, item.dense = level, kind >= MESH and levels[level, 3] > max(pixels**2, 100.0)
    item.stretch = stretch / scale[2]
    item.distance = 1e10 if kind == PLANE else length(centre) - radius
    if kind == PLANE and dot(offset, (rotation[2], rotation[5], rotation[8])) > 0:
        scale = -scale[0], scale[1], scale[2]  # From behind, a plane is seen faintly.
        item.rgba[3] *= 0.3
    for j in range(4):
        column = centre
        if j < 3:
            column = turned(view, (rotation[j], rotation[3 + j], rotation[6 + j]))
            for k in range(3):
                item.normal_matrix[k, j] = column[k] / scale[j]
        factor = scale[j] if j < 3 else 1.0
        item.matrix[0, j] = factor * (lens.focal_x * column[0] + lens.centre_x * column[2])
        item.matrix[1, j] = factor * (lens.focal_y * column[1] + lens.centre_y * column[2])
        item.matrix[2, j] = factor * column[2]

    item.mapping = tables.UV
    if texture >= 0 and shelf != tables.UV_MESHES:
        is_endless = kind == PLANE and min(size[0], size[1]) <= 0
        if not model.is_flat[texture]:
            item.mapping = tables.CUBE_MAP
        elif shelf != tables.PRIMITIVES or is_endless or not model.shapes_have_uv:
            item.mapping = tables.PLANAR
    for j in range(2):
        item.texture[j] = model.spans[tables.TEXTURES, texture, j] if texture >= 0 else -1
    # MuJoCo takes texture coordinates from a shape's own, and only some come at their size.
    presized = kind <= HFIELD or kind >= MESH
    for j in range(3):
        extent = (size[j] if size[j] > 0 else 1.0) if presized else scale[j]
        factor = 1.0
        if item.mapping == tables.PLANAR:
            factor = scale[j] * materials.texrepeat[material, min(j, 1)] / 2
            factor /= 1.0 if materials.texuniform[material] else extent
        elif item.mapping == tables.CUBE_MAP:
            factor = extent if materials.texuniform[material] else 1.0
            factor *= scale[j] if presized else 1.0
        elif texture >= 0 and model.shapes_have_uv:
            factor = materials.texrepeat[material, min(j, 1)]
            factor *= extent if materials.texuniform[material] else 1.0
        item.texture_scale[j] = factor
    return True


@called
def _is_read(spans: Array, shelf: int, number: int) -> bool:
    if spans[shelf, number, 0] < 0:
        spans[shelf, number, 0] = tables.WANTED
        return False
    return True


@called
def _in_view(centre: Vector, radius: float, lens: Frustum) -> bool:
    outside = centre[2] + radius < lens.near or centre[2] - radius > lens.far
    for side, edge in ((-1.0, 0.0), (1.0, 1.0)):
        across = (edge * lens.width - 0.5 - lens.centre_x) / lens.focal_x
        down = (edge * lens.height - 0.5 - lens.centre_y) / lens.focal_y
        outside |= side * (centre[0] - across * centre[2]) > radius * math.sqrt(1 + across * across)
        outside |= side * (centre[1] - down * centre[2]) > radius * math.sqrt(1 + down * down)
    return not outside


@kernel
def gather_lights(
    lights: Array, lamps: Lamps, headlight: int, positions: Array, directions: Array, view: Array
) -> int:
    """Fill `lights` with as many as it holds, the headlight first. Returns their count."""
    count = 0
    if headlight:
        light, count = lights[0], 1
        light.directional = 1
        for j in range(3):
            light.ambient[j], light.diffuse[j] = lamps.head[0][j], lamps.head[1][j]
            light.specular[j], light.direction[j] = lamps.head[2][j], j == 2
    for i in range(len(lamps.active)):
        if not lamps.active[i] or count == len(lights):
            continue
        light, count = lights[count], count + 1
        position = turned(view, plus(row(positions, i), -1.0, row(view, 3)))
        direction = turned(view, row(directions, i))
        light.directional, light.exponent = lamps.directional[i], lamps.exponent[i]
        light.cutoff = math.cos(math.radians(lamps.cutoff[i]))
        for j in range(3):
            light.ambient[j], light.diffuse[j] = lamps.ambient[i, j], lamps.diffuse[i, j]
            light.specular[j], light.attenuation[j] = lamps.specular[i, j], lamps.attenuation[i, j]
            light.position[j] = 0.0 if light.directional else position[j]
            light.direction[j] = direction[j] / max(length(direction), 1e-15)
    return count
