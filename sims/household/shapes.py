"""Triangle meshes from a few numbers: solids of revolution, tubes, boxes and slabs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sims.robots.shapes import Floats

SIDES = 12


@dataclass(frozen=True, eq=False)
class Shape:
    triangles: Floats
    """[F, 3, 3], anticlockwise from outside."""

    def __add__(self, other: "Shape") -> "Shape":
        return Shape(np.concatenate([self.triangles, other.triangles]))

    def at(self, x: float = 0, y: float = 0, z: float = 0) -> "Shape":
        return Shape(self.triangles + np.array([x, y, z]))

    def scaled(self, x: float = 1, y: float = 1, z: float = 1) -> "Shape":
        return Shape(self.triangles * np.array([x, y, z]))

    def turned(self, x: float = 0, y: float = 0, z: float = 0) -> "Shape":
        """By so many degrees about x, then y, then z."""
        points = self.triangles.copy()
        for axis, angle in enumerate(np.radians([x, y, z])):
            plane, cos, sin = [(axis + 1) % 3, (axis + 2) % 3], np.cos(angle), np.sin(angle)
            points[..., plane] = points[..., plane] @ np.array([[cos, sin], [-sin, cos]])
        return Shape(points)

    def each(self, *places: Sequence[float]) -> "Shape":
        """A copy at each of `places`."""
        return joined([self.at(*place) for place in places])

    def around(self, count: int) -> "Shape":
        """`count` copies, evenly turned about z."""
        return joined([self.turned(z=360 * k / count) for k in range(count)])

    def mirrored(self) -> "Shape":
        """With its mirror image in x."""
        return self + Shape(self.scaled(x=-1).triangles[:, ::-1])


def joined(shapes: Sequence[Shape]) -> Shape:
    return Shape(np.concatenate([shape.triangles for shape in shapes]))


def lathe(*profile: tuple[float, float], sides: int = SIDES) -> Shape:
    """The (radius, height) points turned about z. They run from the bottom, up the outside."""
    radius, height = np.array(profile, float).T[..., None]
    x, y = _circle(sides)
    return _skin(np.stack(np.broadcast_arrays(radius * x, radius * y, height), -1))


def cylinder(radius: float, low: float, high: float, sides: int = SIDES) -> Shape:
    return lathe((0, low), (radius, low), (radius, high), (0, high), sides=sides)


def ball(x: float, y: float | None = None, z: float | None = None, sides: int = SIDES) -> Shape:
    """An ellipsoid with these radii, or a sphere."""
    angles = np.linspace(0, np.pi, sides * 2 // 3 + 1)
    profile = zip(np.sin(angles).round(12), -np.cos(angles), strict=True)
    return lathe(*profile, sides=sides).scaled(x, y or x, z or x)


def box(x: float, y: float, z: float) -> Shape:
    """With these half-lengths."""
    return slab([(-x, -y), (x, -y), (x, y), (-x, y)], -z, z)


def slab(outline: Sequence[tuple[float, float]], low: float, high: float) -> Shape:
    """An anticlockwise outline, all of which can be seen from the mean of its points."""
    edge = np.array(outline, float)
    middle = np.broadcast_to(edge.mean(0), edge.shape)
    rings = (middle, low), (edge, low), (edge, high), (middle, high)
    return _skin(np.stack([np.pad(r, ((0, 0), (0, 1)), constant_values=z) for r, z in rings]))


def tube(
    path: Sequence[tuple[float, float]], radii: float | Sequence[float], sides: int = 6
) -> Shape:
    """Along the (x, z) points of `path`, with closed ends."""
    centres = np.insert(np.array(path, float), 1, 0, axis=1)
    along = np.gradient(centres, axis=0)
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    (a, b), depth = _circle(sides)[..., None], np.array([0, 1, 0])
    rings = a * np.cross(depth, along)[:, None] + b * depth
    rings = centres[:, None] + np.reshape(radii, (-1, 1, 1)) * rings
    first, last = (np.broadcast_to(centres[k], (1, sides, 3)) for k in (0, -1))
    return _skin(np.concatenate([first, rings, last]))


def arc(radius: float, begin: float, end: float, count: int = 7) -> list[tuple[float, float]]:
    """Points of a circle, from one angle to another in degrees."""
    angles = np.radians(np.linspace(begin, end, count))
    return [(radius * np.cos(angle), radius * np.sin(angle)) for angle in angles]


def ring(radius: float, thickness: float, sides: int = SIDES) -> Shape:
    """A torus about z."""
    return lathe(*((radius + r, z) for r, z in arc(thickness, -90, 270)), sides=sides)


def _circle(sides: int) -> Floats:
    return np.array(arc(1, 0, 360, sides + 1)[:-1]).T


def _skin(rings: Floats) -> Shape:
    """The surface over closed rings [R, sides, 3], less the triangles that have no area."""
    a, b = rings[:-1], np.roll(rings[:-1], -1, 1)
    d, c = rings[1:], np.roll(rings[1:], -1, 1)
    triangles = np.stack([np.stack([a, b, c], 2), np.stack([a, c, d], 2)]).reshape(-1, 3, 3)
    edges = triangles[:, 1:] - triangles[:, :1]
    return Shape(triangles[np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1) > 1e-9])
