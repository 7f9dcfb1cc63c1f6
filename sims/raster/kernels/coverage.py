"""The z-buffer: which triangle is nearest in each sample."""

from typing import Any

import numpy as np

from sims.raster.kernels.jit import called, inlined
from sims.raster.kernels.tables import Buffers, Frustum, Meshes, Signed, Unsigned
from sims.raster.kernels.vectors import Vector, cross, dot, plus, projected, row, stretched, times

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in samples. The last two are inside it."""
_FEW = 12
"""In a box of no more samples, testing each is quicker than finding where each row begins."""
_SLACK = 1e-7
"""Samples on an edge belong to the triangles on both sides, so that no gap opens."""


@called
def cover(buffers: Buffers, lens: Frustum, meshes: Meshes, item: Any, number: int, box: Box) -> Box:
    """Make an item's triangles the owners of the samples in which they are nearest.

    Returns `box`, grown to hold those. Edges are planes through the camera, so a triangle that
    reaches behind it needs no clipping.
    """
    points, faces, depth, owners = buffers.points, meshes.faces, buffers.depth, buffers.owners
    nearest, furthest = np.float32(1 / lens.near), np.float32(1 / lens.far)
    is_opaque = item.rgba[3] >= 1
    for n in range(_candidates(buffers, lens, meshes, item)):
        face = Unsigned(buffers.faces[n])
        i, j, k = Unsigned(faces[face, 0]), Unsigned(faces[face, 1]), Unsigned(faces[face, 2])
        a, b, c = row(points, i), row(points, j), row(points, k)
        edges = cross(c, b), cross(a, c), cross(b, a)
        volume = dot(a, edges[0])
        if not volume > 1e-18:
            continue
        left, top, right, bottom = _bounds(points, i, j, k, lens)
        box = (
            min(box[0], int(left)),
            min(box[1], int(top)),
            max(box[2], int(right)),
            max(box[3], int(bottom)),
        )
        plane = times(plus(plus(edges[0], 1.0, edges[1]), 1.0, edges[2]), 1 / volume)
        owner = (number + 1) << 32 | buffers.faces[n]
        area = int((right - left + 1) * (bottom - top + 1))
        if area <= _FEW:
            u, v = left, top
            for _ in range(area):
                ray, sample = (u, v, 1.0), Unsigned(Signed(v * lens.width + u))
                inside = min(dot(edges[0], ray), dot(edges[1], ray), dot(edges[2], ray))
                inverse, before = np.float32(dot(plane, ray)), depth[sample]
                wins = (inverse >= before) & (inverse > furthest) & (inverse < nearest)
                wins &= inside >= -_SLACK * volume
                depth[sample] = inverse if wins & is_opaque else before
                owners[sample] = owner if wins else owners[sample]
                u, v = left if u == right else u + 1, v + (u == right)
            continue
        lines = _line(edges[0]), _line(edges[1]), _line(edges[2])
        for y in range(int(top), int(bottom) + 1):
            low, high = _narrowed(lines[0], y, left, right)
            low, high = _narrowed(lines[1], y, low, high)
            low, high = _narrowed(lines[2], y, low, high)
            low, high = np.ceil(min(low, right + 1)), np.floor(max(high, left - 1))
            first, slope = Unsigned(y * lens.width + int(low)), np.float32(plane[0])
            start = np.float32(plane[0] * low + plane[1] * y + plane[2])
            for x in range(int(high - low) + 1):
                sample, inverse = first + Unsigned(x), start + slope * np.float32(np.int32(x))
                before = depth[sample]
                wins = (inverse >= before) & (inverse > furthest) & (inverse < nearest)
                depth[sample] = inverse if wins & is_opaque else before
                owners[sample] = owner if wins else owners[sample]
    return box


@called
def _candidates(buffers: Buffers, lens: Frustum, meshes: Meshes, item: Any) -> int:
    """Project its vertices, and list the faces that may own a sample. Most are too small to."""
    points, faces, level = buffers.points, meshes.faces, meshes.levels[item.level]
    first, first_face, matrix, stretch = int(level[0]), int(level[2]), item.matrix, item.stretch
    for n in range(int(level[1])):
        x, y, z = projected(matrix, stretched(row(meshes.vertices, first + n), stretch))
        inverse = 1 / max(z, lens.near)
        points[n, 0], points[n, 1], points[n, 2] = x, y, z
        points[n, 3], points[n, 4] = x * inverse, y * inverse
    count = 0
    for n in range(int(level[3])):  # With no branches, which could not be predicted.
        face = Unsigned(first_face + n)
        i, j, k = Unsigned(faces[face, 0]), Unsigned(faces[face, 1]), Unsigned(faces[face, 2])
        left, top, right, bottom = _bounds(points, i, j, k, lens)
        faces_us = dot(row(points, i), cross(row(points, k), row(points, j))) > 0
        is_ahead = max(points[i, 2], points[j, 2], points[k, 2]) >= lens.near
        buffers.faces[Unsigned(count)] = face
        count += (left <= right) & (top <= bottom) & faces_us & is_ahead
    return count


@inlined
def _bounds(
    points: Any, i: Any, j: Any, k: Any, lens: Frustum
) -> tuple[float, float, float, float]:
    margin = 1e30 if min(points[i, 2], points[j, 2], points[k, 2]) < lens.near else 0.0
    xs, ys = (points[i, 3], points[j, 3], points[k, 3]), (points[i, 4], points[j, 4], points[k, 4])
    return (
        max(np.ceil(min(xs[0], xs[1], xs[2]) - margin), 0.0),
        max(np.ceil(min(ys[0], ys[1], ys[2]) - margin), 0.0),
        min(np.floor(max(xs[0], xs[1], xs[2]) + margin), lens.width - 1.0),
        min(np.floor(max(ys[0], ys[1], ys[2]) + margin), lens.height - 1.0),
    )


@inlined
def _line(edge: Vector) -> Vector:
    """The side on which the triangle lies, and x on the edge as a slope in y and an offset."""
    inverse = -1 / (edge[0] if abs(edge[0]) > 1e-30 else 1e-30)
    return -inverse, edge[1] * inverse, edge[2] * inverse


@inlined
def _narrowed(line: Vector, y: int, low: float, high: float) -> tuple[float, float]:
    crossing = line[1] * y + line[2]
    return (
        max(low, crossing - _SLACK if line[0] > 0 else -1.0),
        min(high, crossing + _SLACK if line[0] < 0 else 1e30),
    )
