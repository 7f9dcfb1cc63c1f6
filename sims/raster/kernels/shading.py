"""From the owners of samples to their colours."""

from typing import Any

import numpy as np

from sims.raster.kernels import tables
from sims.raster.kernels.coverage import Box
from sims.raster.kernels.jit import called, inlined
from sims.raster.kernels.lighting import light
from sims.raster.kernels.tables import Array, Buffers, Frustum, Meshes, Signed, Textures, Unsigned
from sims.raster.kernels.textures import mixed, on_cube, packed, spread, texel
from sims.raster.kernels.vectors import (
    Vector,
    blend,
    cross,
    dot,
    length,
    plus,
    projected,
    row,
    stretched,
    times,
    turned,
)

_FACE = 2**32 - 1
Four = tuple[int, int, int, int]
"""The owners of a pixel's samples, row after row."""
# For each mask of samples: its lowest, one over their count, and their centre.
_BITS = np.arange(16)[:, None] >> np.arange(4) & 1
_FIRST, _SHARE = _BITS.argmax(1), 1 / _BITS.sum(1).clip(min=1)
_ACROSS, _DOWN = _BITS[:, 1::2].sum(1) * _SHARE, _BITS[:, 2:].sum(1) * _SHARE


@called
def shade(
    buffers: Buffers,
    lens: Frustum,
    meshes: Meshes,
    textures: Textures,
    items: Array,
    lights: Array,
    box: Box,
    alpha: float,
) -> None:
    """Colour the samples in `box` that have owners. Then they have none."""
    owners, batch, count, step = buffers.owners, buffers.fragments[0], 0, lens.samples
    # A pixel's four samples. If it has one, they are all that one.
    extra, latest = step - 1, 0
    offsets = (
        Unsigned(0),
        Unsigned(extra),
        Unsigned(extra * lens.width),
        Unsigned(extra * lens.width + extra),
    )
    nothing = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
    edges, normals, places, density = nothing, nothing, nothing, 0.0
    across, down, furthest = 1 / lens.focal_x, 1 / lens.focal_y, 1 / lens.far
    left, top = box[0] // step * step, box[1] // step * step
    columns = (box[2] - left) // step + 1
    for y in range(top, box[3] + 1, step):
        for column in range(columns):
            x = left + column * step
            first = Unsigned(y * lens.width + x)
            four = (
                owners[first],
                owners[first + offsets[1]],
                owners[first + offsets[2]],
                owners[first + offsets[3]],
            )
            if not four[0] | four[1] | four[2] | four[3]:
                continue
            left_over = _mask(four, 0, 0) ^ 15
            for offset in offsets:
                owners[first + offset] = 0
            while left_over:
                k = _FIRST[left_over]
                owner, i = four[k], Unsigned(count)
                number = (owner >> 32) - 1
                item, mask = items[Unsigned(number)], _mask(four, owner, 0)
                u, v = x + extra * _ACROSS[mask], y + extra * _DOWN[mask]
                z, normal = 0.0, nothing[0]
                if item.dense and item.texture[0] < 0:
                    z = 1 / max(np.float64(buffers.depth[first + offsets[k]]), furthest)
                else:
                    if owner != latest:
                        latest = owner
                        edges, normals, places, density = _triangle(item, meshes, owner & _FACE)
                    ray = u, v, 1.0
                    weights = dot(edges[0], ray), dot(edges[1], ray), dot(edges[2], ray)
                    z = 1 / max(weights[0] + weights[1] + weights[2], furthest)
                    normal, place = times(blend(normals, weights), z), blend(places, weights)
                    for j in range(3):
                        batch.place[j, i] = place[j] * z
                    batch.place[3, i] = density * z * z * z * step * step
                if item.dense:
                    mask = _mask(four, owner, 32)
                    normal = turned(item.normal_matrix, _normal_sum(four, owner, meshes.corners))
                    normal = times(normal, _SHARE[mask] / 3)
                point = (u - lens.centre_x) * across * z, (v - lens.centre_y) * down * z, z
                for j in range(3):
                    batch.point[j, i], batch.normal[j, i] = point[j], normal[j]
                    batch.rgb[j, i] = item.rgba[j]
                batch.specular[i], batch.shininess[i] = item.specular, item.shininess
                batch.emission[i], batch.flatness[i] = item.emission, not item.dense
                batch.item[i], batch.sample[i], batch.mask[i] = number, first, mask
                left_over, count = left_over & ~mask, count + 1
                if count == tables.BATCH:
                    _finish(buffers, count, textures, items, lights, offsets, alpha)
                    count = 0
    _finish(buffers, count, textures, items, lights, offsets, alpha)


@inlined
def _mask(four: Four, owner: int, shift: int) -> int:
    """A bit for each sample that has this owner, or with a `shift` of 32, this item."""
    mask = 0
    for k in range(4):
        mask |= Signed(four[k] >> shift == owner >> shift) << k
    return mask


@inlined
def _triangle(item: Any, meshes: Meshes, face: int) -> Any:
    """Its edges, its corners' normals and places in the texture, and the texture's density.

    An edge gives the weight of the corner across from it, over z. The density is the share of the
    texture that one sample takes, over z cubed.
    """
    first, own = int(meshes.levels[item.level, 0]), Unsigned(face)
    corners, vertices, faces = meshes.corners[own], meshes.vertices, meshes.faces
    p = stretched(row(vertices, first + faces[own, 0]), item.stretch)
    q = stretched(row(vertices, first + faces[own, 1]), item.stretch)
    r = stretched(row(vertices, first + faces[own, 2]), item.stretch)
    a, b, c = projected(item.matrix, p), projected(item.matrix, q), projected(item.matrix, r)
    inverse = 1 / max(dot(a, cross(c, b)), 1e-18)
    edges = times(cross(c, b), inverse), times(cross(a, c), inverse), times(cross(b, a), inverse)
    normals = (
        turned(item.normal_matrix, row(corners, 0)),
        turned(item.normal_matrix, row(corners, 1)),
        turned(item.normal_matrix, row(corners, 2)),
    )
    if item.texture[0] < 0:
        return edges, normals, normals, 0.0
    p, q, r = _place(item, p, corners[0]), _place(item, q, corners[1]), _place(item, r, corners[2])
    return edges, normals, (p, q, r), length(cross(plus(q, -1.0, p), plus(r, -1.0, p))) * inverse


@inlined
def _place(item: Any, vertex: Vector, corner: Array) -> Vector:
    scale = item.texture_scale
    if item.mapping == tables.UV:
        return corner[3] * scale[0], corner[4] * scale[1], 0.0
    x, y, z = vertex[0] * scale[0], vertex[1] * scale[1], vertex[2] * scale[2]
    return (x - 0.5, -y - 0.5, z) if item.mapping == tables.PLANAR else (x, y, z)


@inlined
def _normal_sum(four: Four, owner: int, corners: Array) -> Vector:
    """The sum over the corners of each sample's face, where its item is that of `owner`."""
    total = 0.0, 0.0, 0.0
    for other in four:
        same = other >> 32 == owner >> 32
        own = corners[Unsigned((other if same else owner) & _FACE)]
        normal = plus(plus(row(own, 0), 1.0, row(own, 1)), 1.0, row(own, 2))
        total = plus(total, 1.0 if same else 0.0, normal)
    return total


@called
def _finish(
    buffers: Buffers,
    count: int,
    textures: Textures,
    items: Array,
    lights: Array,
    offsets: Any,
    alpha: float,
) -> None:
    """Texture and light the first `count` fragments, and write them to their samples."""
    batch, colour, share = buffers.fragments[0], buffers.colour, int(256 * alpha + 0.5)
    for i in range(count):
        item, batch.texel[i] = items[Unsigned(batch.item[i])], 0xFFFFFF
        if item.texture[0] >= 0:
            side, s, t, area = Signed(-1), batch.place[0, i], batch.place[1, i], batch.place[3, i]
            if item.mapping == tables.CUBE_MAP:
                side, s, t, scale = on_cube((s, t, batch.place[2, i]))
                area *= scale * scale
            batch.texel[i] = texel(textures, (item.texture[0], item.texture[1]), side, s, t, area)
    light(batch, count, lights)
    for i in range(count):
        for k in range(4 if offsets[1] else 1):
            sample, own = Unsigned(batch.sample[i]) + offsets[k], Signed(batch.colour[i])
            before = Signed(colour[sample])
            if share < 256:
                own = packed(mixed(spread(before), spread(own), share))
            colour[sample] = own if batch.mask[i] >> k & 1 else before
