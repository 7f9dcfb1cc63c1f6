"""A mesh file, and how it is to be read."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Literal, get_args

from vla.errors import HoneError, require_extra, suggest

if TYPE_CHECKING:
    from sims.tasks.mesh_reader import Geometry

Up = Literal["x", "y", "z", "-x", "-y", "-z"]
Origin = Literal["bounds", "file"]


@dataclass(frozen=True)
class Mesh:
    """`Prop.from_mesh` makes one, and describes the fields."""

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
