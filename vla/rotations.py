"""Rotations that have several values each: angles, quaternions and rotation vectors.

A network must see one value for one rotation, or it learns their mean. So each is unwrapped to the
value nearest the centre of its data, and wrapped again into the robot's limits on the way out.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from vla.buffers import OptionalBuffers
from vla.errors import HoneError
from vla.transfer import constant

Kind = Literal["angle", "rotation_vector", "quaternion"]
SIZES: dict[Kind, int] = {"angle": 1, "rotation_vector": 3, "quaternion": 4}
_KINDS: tuple[Kind, ...] = get_args(Kind)
_ROW = 8
_SLACK = 1e-6
"""The fraction of a turn by which a value must fit the limits better, to replace the unwrapped."""


@dataclass(frozen=True)
class Rotation:
    """One rotation among the columns of a state or an action. Its methods take [..., size]."""

    kind: Kind
    first: int
    """Its first column."""
    centre: tuple[float, ...]
    period: float = math.tau
    """One turn, in its units."""
    spans_turn: bool = False
    """Whether the data goes all the way round, so that no unwrapping makes it continuous."""

    @property
    def columns(self) -> slice:
        return slice(self.first, self.first + SIZES[self.kind])

    @property
    def extra_outputs(self) -> int:
        """How many more numbers `embed` gives than it takes."""
        return {"angle": 1, "rotation_vector": 7, "quaternion": 6}[self.kind] * self.spans_turn

    def nearest(self, x: Tensor, near: Tensor) -> Tensor:
        """The value of the rotation `x` that is nearest to `near`."""
        if self.kind == "angle":
            return x - self.period * ((x - near) / self.period).round()
        other = self._other(x)
        nearer = (other - near).norm(dim=-1) < (x - near).norm(dim=-1)
        return torch.where(nearer[..., None], other, x)

    def within(self, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """The value of the rotation `x` that is least outside the limits."""

        def excess(y: Tensor) -> Tensor:
            return (y - y.clamp(low, high)).abs().sum(-1, keepdim=True)

        if self.kind == "quaternion":
            x = torch.nn.functional.normalize(x, dim=-1)
        other = self.nearest(x, (low + high) / 2) if self.kind == "angle" else self._other(x)
        return torch.where(excess(other) < excess(x) - _SLACK * self.period, other, x)

    def embed(self, x: Tensor) -> Tensor:
        """Numbers in [-1, 1] that are continuous in the rotation, and the same for all its values.

        For an angle, its cosine and sine. Otherwise the upper triangle of q qᵀ, of its quaternion.
        """
        if self.kind == "angle":
            radians = x * (math.tau / self.period)
            return torch.cat([radians.cos(), radians.sin()], -1)
        if self.kind == "rotation_vector":
            half = x.norm(dim=-1, keepdim=True) / 2
            x = torch.cat([half.cos(), x / 2 * torch.sinc(half / math.pi)], -1)
        rows, columns = torch.triu_indices(4, 4, device=x.device)
        return x[..., rows] * x[..., columns]

    def project(self, embedded: Tensor) -> Tensor:
        """The rotation whose `embed` is nearest to `embedded`."""
        if self.kind == "angle":
            return torch.atan2(embedded[..., 1:], embedded[..., :1]) * (self.period / math.tau)
        rows, columns = torch.triu_indices(4, 4, device=embedded.device)
        matrix = embedded.new_zeros(*embedded.shape[:-1], 4, 4)
        matrix[..., rows, columns] = matrix[..., columns, rows] = embedded.detach()
        top = torch.linalg.eigh(matrix.nan_to_num().float()).eigenvectors[..., -1].to(embedded)
        q = torch.where(top[..., :1] < 0, -top, top) + 0 * embedded[..., :1]  # NaN stays NaN.
        if self.kind == "quaternion":
            return q
        half = torch.atan2(q[..., 1:].norm(dim=-1, keepdim=True), q[..., :1])
        return 2 * q[..., 1:] / torch.sinc(half / math.pi)

    def _other(self, x: Tensor) -> Tensor:
        if self.kind == "quaternion":
            return -x
        length = x.norm(dim=-1, keepdim=True)
        return torch.where(length > 1e-6, x * (1 - self.period / length.clamp(min=1e-6)), x)


class Rotations(OptionalBuffers):
    """The rotations among `size` columns. There may be none."""

    table: Tensor | None

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size
        self.found: list[Rotation] = []
        self.register_optional("table", torch.float64, None, _ROW)

    def set(self, found: Sequence[Rotation]) -> None:
        if any(len(r.centre) != SIZES[r.kind] for r in found):
            raise _damaged()
        rows = [
            [_KINDS.index(r.kind), r.first, r.period, r.spans_turn, *r.centre, 0, 0, 0]
            for r in found
        ]
        self.store("table", [row[:_ROW] for row in rows] or None)

    def changed(self) -> None:
        self.found = []
        rows = [] if self.table is None else self.table.tolist()
        for number, first, period, turn, *centre in rows:
            kind = _KINDS[int(number)] if number in range(len(_KINDS)) else None
            if not (kind and period > 0 and 0 <= first <= self._size - SIZES[kind]):
                raise _damaged()
            rotation = Rotation(kind, int(first), tuple(centre[: SIZES[kind]]), period, bool(turn))
            self.found.append(rotation)

    def unwrap(self, x: Tensor, near: Tensor | None = None) -> Tensor:
        """With each rotation at its value nearest to that in `near`, or else to its centre."""
        x = x.clone() if self.found else x
        for rotation in self.found:
            target = constant(rotation.centre, x) if near is None else near[..., rotation.columns]
            x[..., rotation.columns] = rotation.nearest(x[..., rotation.columns].clone(), target)
        return x

    def limit(self, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """`x` clamped to the limits, with each rotation first at its value that fits them best."""
        x = x.clone() if self.found else x
        for rotation in self.found:
            at = rotation.columns
            x[..., at] = rotation.within(x[..., at].clone(), low[at], high[at])
        return x.clamp(low, high)


def without_overlaps(candidates: Iterable[Rotation]) -> list[Rotation]:
    """Where candidates share a column, the first wins."""
    kept: list[Rotation] = []
    for new in candidates:
        if all(new.first >= old.columns.stop or old.first >= new.columns.stop for old in kept):
            kept.append(new)
    return kept


def _damaged() -> HoneError:
    return HoneError("The policy's table of rotations is damaged. Restore its file from a copy.")
