"""Vectors of three numbers as tuples, which stay in registers."""

import math

import numpy as np

from sims.raster.kernels.jit import inlined
from sims.raster.kernels.tables import Array

Vector = tuple[float, float, float]


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def plus(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inlined
def times(a: Vector, factor: float) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@inlined
def length(a: Vector) -> float:
    return math.sqrt(dot(a, a))


@inlined
def blend(corners: tuple[Vector, Vector, Vector], weights: Vector) -> Vector:
    return plus(plus(times(corners[0], weights[0]), weights[1], corners[1]), weights[2], corners[2])


@inlined
def row(table: Array, number: int) -> Vector:
    """Its first three numbers."""
    i = np.uint64(number)
    return np.float64(table[i, 0]), np.float64(table[i, 1]), np.float64(table[i, 2])


@inlined
def turned(matrix: Array, a: Vector) -> Vector:
    return dot(row(matrix, 0), a), dot(row(matrix, 1), a), dot(row(matrix, 2), a)


@inlined
def stretched(vertex: Vector, stretch: float) -> Vector:
    return vertex[0], vertex[1], vertex[2] + math.copysign(stretch, vertex[2])


@inlined
def projected(matrix: Array, vertex: Vector) -> Vector:
    return plus(turned(matrix, vertex), 1.0, (matrix[0, 3], matrix[1, 3], matrix[2, 3]))
