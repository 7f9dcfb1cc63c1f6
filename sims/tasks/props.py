"""The objects of a tabletop task. Each is checked as it is made."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from vla.errors import HoneError, require_extra, suggest
from vla.files import user_path

if TYPE_CHECKING:
    from sims.tasks.mesh_reader import Geometry

_SIZES = {
    "box": ((3,), "three half-lengths"),
    "cylinder": ((2, 3), "a radius and a half-height"),  # Or half its extents, as in a twin.
    "mesh": ((3,), "three half-lengths"),
}
"""How many numbers the size of each shape has, and what they are."""
_LARGEST = 2.0
"""Metres: a half-length beyond this is taken for one in other units."""
_SMALLEST_MESH, _LARGEST_LOOSE_MESH = 0.003, 1.0
_UNITS = {"metres": 1.0, "millimetres": 0.001, "centimetres": 0.01, "inches": 0.0254}
_HEAVY, _DENSEST = 20.0, 25e3
"""A mass beyond both of these, in kg and kg/m^3, is taken for grams."""
_GREY = (0.7, 0.7, 0.7)
_MARGIN, _FINGER_MARGIN = 0.01, 0.02
"""Metres kept free around a fixed mesh's footprint, and around a loose one's."""
Up = Literal["x", "y", "z", "-x", "-y", "-z"]
Origin = Literal["bounds", "file"]


@dataclass(frozen=True)
class Mesh:
    """A mesh file, and how to read it. `Prop.from_mesh` makes one, and describes the fields."""

    file: str
    scale: float = 1.0
    up: Up | None = None
    origin: Origin = "bounds"
    materials: bool = True
    """Whether the file's own colours and textures are used."""

    def __post_init__(self) -> None:
        if not (isinstance(self.scale, Real) and 0 < self.scale < math.inf):
            raise HoneError(
                f"The scale of {self.file} must be one number above 0, not {self.scale!r}. "
                "For a file in millimetres, give scale=0.001."
            )
        choices = {"up": (self.up or "z", Up), "origin": (self.origin, Origin)}
        for key, (value, kind) in choices.items():
            if value not in (known := get_args(kind)):
                raise HoneError(
                    f"{key} of {self.file} cannot be {value!r}. {suggest(str(value), known)}"
                )

    def load(self) -> "Geometry":
        require_extra("twin", "trimesh", "coacd", "fast_simplification", "scipy", "PIL")
        from sims.tasks.mesh_reader import read

        return read(self)


@dataclass(frozen=True)
class Part:
    """A further shape of a prop."""

    shape: Literal["box", "cylinder"]
    size: tuple[float, ...]
    offset: tuple[float, float, float]
    """The position of its centre, in metres along the prop's own axes."""
    color: tuple[float, float, float] | None = None
    """By default, the prop's."""


@dataclass(frozen=True)
class Slide:
    """How a prop runs along the x axis of a fixed one, as a drawer does in its cabinet."""

    within: str
    """The fixed prop's name."""
    shut: tuple[float, float, float]
    """Where its centre is when it is shut, in the fixed prop's frame."""
    travel: float
    """How far it opens, in metres."""


@dataclass(frozen=True)
class Prop:
    """An object on the table. Standing there, its origin is `size[-1]` above it."""

    name: str
    shape: Literal["box", "cylinder", "mesh"]
    size: tuple[float, ...]
    """Metres: a box's three half-lengths, or a cylinder's radius and half-height. For a mesh, the
    half-lengths of the smallest box about its origin that holds it."""
    color: tuple[float, float, float]
    mass: float | None
    """Kilograms, or None for an object that stays where the layout puts it."""
    clearance: float
    """The radius (m) that a layout keeps free around it."""
    parts: tuple[Part, ...] = ()
    """They share its mass equally with its own shape."""
    slides: Slide | None = None
    solid: bool = True
    """If not, it is only seen, like a mark on the table."""
    friction: float | None = None
    """Against the table and other props, in place of the usual 1."""
    mesh: Mesh | None = None
    """`from_mesh` fills it in."""

    def __post_init__(self) -> None:
        try:
            _check(self)
        except HoneError as error:
            raise HoneError(f"Prop {self.name!r}: {error}") from None

    @classmethod
    def from_mesh(
        cls,
        name: str,
        file: str | os.PathLike[str],
        mass: float | None,
        *,
        scale: float = 1.0,
        up: Up | None = None,
        origin: Origin = "bounds",
        color: tuple[float, float, float] | None = None,
        clearance: float | None = None,
        friction: float | None = None,
        solid: bool = True,
    ) -> "Prop":
        """A prop from an OBJ, STL or GLB file. It collides by convex parts, so it may be hollow.

        `scale` is the metres in one of the file's units. `up` is the file's axis that points up:
        by default y for GLB, and z for the others. The prop's origin is halfway up, in the middle
        of its bounding box or, with `origin="file"`, above the file's own origin. A `color`
        replaces the file's colours and textures. `clearance` is by default its footprint's radius
        and a margin.
        """
        mesh = Mesh(str(user_path(file).absolute()), scale, up, origin, materials=color is None)
        points = mesh.load().solid.vertices
        _check_units(mesh, float(np.ptp(points, axis=0).max()), loose=mass is not None)
        if clearance is None:
            margin = _MARGIN if mass is None else _FINGER_MARGIN
            clearance = float(np.hypot(*points.T[:2]).max()) + margin
        size, rgb = tuple(np.abs(points).max(0).tolist()), _GREY if color is None else color
        return cls(name, "mesh", size, rgb, mass, clearance, (), None, solid, friction, mesh)


def _check_units(mesh: Mesh, length: float, *, loose: bool) -> None:
    largest = _LARGEST_LOOSE_MESH if loose else _LARGEST
    if _SMALLEST_MESH <= length < largest:
        return
    lengths = {unit: length / mesh.scale * scale for unit, scale in _UNITS.items()}
    fixes = [
        f"scale={_UNITS[unit]:g} if it is in {unit} ({100 * own:.3g} cm)"
        for unit, own in lengths.items()
        if 0.01 <= own < largest
    ]
    fix = ", or ".join(fixes) or f"a scale, such as {0.1 * mesh.scale / length:.3g} for 10 cm"
    raise HoneError(
        f"{mesh.file} is {length:.4g} m long at scale={mesh.scale:g}, too "
        f"{'small' if length < _SMALLEST_MESH else 'large'} for the table. Give {fix}."
    )


def _check(prop: Prop) -> None:
    if not isinstance(prop.name, str) or prop.name.strip() in ("", "world"):
        raise HoneError('its name must be some text other than "world". Rename it.')
    if (prop.shape == "mesh") != isinstance(prop.mesh, Mesh):
        raise HoneError("make a mesh with Prop.from_mesh(name, file, mass).")
    _check_shape(prop.shape, prop.size, prop.color, list(_SIZES))
    if not _numbers([prop.clearance], 1) or not 0 <= prop.clearance <= 2 * _LARGEST:
        raise HoneError(f"clearance must be a radius in metres, 0 or more, not {prop.clearance!r}.")
    if prop.friction is not None and not (_numbers([prop.friction], 1) and prop.friction >= 0):
        raise HoneError(f"friction must be one number, 0 or more, not {prop.friction!r}.")
    if not isinstance(prop.parts, Sequence) or not all(isinstance(p, Part) for p in prop.parts):
        raise HoneError("parts must be a tuple of Part, as in parts=(Part(...),).")
    for part in prop.parts:
        color = prop.color if part.color is None else part.color
        _check_shape(part.shape, part.size, color, ["box", "cylinder"], "a part's ")
        _check_offset(part.offset, "a part's offset")
    if prop.slides:
        _check_offset(prop.slides.shut, "slides.shut")
        if not (_numbers([travel := prop.slides.travel], 1) and 0 < travel <= _LARGEST):
            raise HoneError(f"slides.travel must be in metres, and above 0, not {travel!r}.")
    if prop.mass is not None:
        _check_mass(prop, prop.mass)


def _check_mass(prop: Prop, mass: float) -> None:
    if not _numbers([mass], 1) or mass < 1e-6:
        raise HoneError(
            f"mass must be in kilograms, and above 0, not {mass!r}. "
            "For a prop that stays where it is put, give mass=None."
        )
    volume = sum(8 * s[0] * s[-2] * s[-1] for s in (prop.size, *(p.size for p in prop.parts)))
    if mass > _HEAVY and mass > _DENSEST * volume:
        raise HoneError(
            f"at {mass:g} kg it is denser than any metal. If that is grams, give "
            f"mass={mass / 1000:g}. For a prop that stays where it is put, give mass=None."
        )
    if not prop.solid and not prop.slides:
        raise HoneError("with solid=False it would fall through the table. Give mass=None.")


def _check_shape(shape: str, size: Any, color: Any, shapes: list[str], whose: str = "") -> None:
    if shape not in shapes:
        raise HoneError(
            f"{whose}shape cannot be {shape!r}. {suggest(str(shape), ('box', 'cylinder'))} "
            "Prop.from_mesh takes any other shape from a file."
        )
    counts, meaning = _SIZES[shape]
    if not _numbers(size, *counts) or min(size) <= 0:
        raise HoneError(
            f"{whose}size must be {meaning} for a {shape}, in metres and above 0, not {size!r}."
        )
    if max(size) > _LARGEST:
        raise HoneError(
            f"{whose}size {size!r} is too large for the table. It is in metres, so divide "
            "millimetres by 1000."
        )
    if not _numbers(color, 3) or min(color) < 0 or max(color) > 1:
        raise HoneError(
            f"{whose}color must be red, green and blue from 0 to 1, as in (1, 0.5, 0), "
            f"not {color!r}."
        )


def _check_offset(offset: Any, what: str) -> None:
    if not _numbers(offset, 3) or max(map(abs, offset)) > _LARGEST:
        raise HoneError(f"{what} must be x, y and z in metres, not {offset!r}.")


def _numbers(values: Any, *counts: int) -> bool:
    """Whether `values` are finite numbers, and as many as one of `counts`."""
    try:
        return len(values) in counts and all(map(math.isfinite, values))
    except (TypeError, ValueError):
        return False
