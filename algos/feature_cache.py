"""A cache of the frozen encoder's features, so that no epoch encodes an observation again."""

import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from vla.files import cannot_write
from vla.observation import Observation
from vla.policy import Policy, Tensors, moved, take

_SMALL_BYTES = 2**26


class _RowFile:
    """Batches of tensors in a temporary file, from which single rows are read.

    The file has no name, so it goes with this object or its process, however that ends.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        except OSError as error:
            raise cannot_write(folder, error) from error
        weakref.finalize(self, self._file.close)

    def add(self, tensors: Tensors) -> "_FileRows":
        columns = [_as_bytes(tensor) for tensor in tensors.values()]
        offset = self._file.tell()
        try:
            self._file.write(torch.cat(columns, 1).numpy().data)
            self._file.flush()
        except OSError as error:
            raise cannot_write(self._folder, error) from error
        layout = {name: (own.shape[1:], own.dtype) for name, own in tensors.items()}
        return _FileRows(self, offset, layout)

    def read_into(self, row: Tensor, offset: int) -> None:
        os.preadv(self._file.fileno(), [row.numpy().data], offset)


@dataclass(frozen=True)
class _FileRows:
    file: _RowFile
    offset: int
    layout: dict[str, tuple[torch.Size, torch.dtype]]
    """The shape and dtype of one row of each tensor."""

    def __getitem__(self, rows: Tensor) -> Tensors:
        sizes = [shape.numel() * dtype.itemsize for shape, dtype in self.layout.values()]
        data = torch.empty(len(rows), sum(sizes), dtype=torch.uint8)
        for place, row in zip(data, rows.tolist(), strict=True):
            self.file.read_into(place, self.offset + row * len(place))
        found = {}
        for (name, (shape, dtype)), part in zip(
            self.layout.items(), data.split(sizes, 1), strict=True
        ):
            found[name] = torch.empty(len(rows), *shape, dtype=dtype)
            _as_bytes(found[name]).copy_(part)
        return found


def _as_bytes(tensor: Tensor) -> Tensor:
    """[N, bytes]. It shares the memory of a contiguous tensor on the CPU."""
    return tensor.cpu().contiguous().view(-1).view(torch.uint8).view(len(tensor), -1)


@dataclass(frozen=True)
class _OnDisk:
    rows: _FileRows
    instructions: list[str] | None
    """With these, the rows are an observation's state and images. Otherwise they are encoded."""

    def __getitem__(self, rows: Tensor) -> Tensors | Observation:
        found = self.rows[rows]
        if self.instructions is None:
            return found
        instructions = [self.instructions[row] for row in rows.tolist()]
        return Observation.of(found, instructions)


EpisodeEncoder = Callable[[Policy], Iterable["Features"]]
"""Reads and encodes one episode, a batch at a time."""


class _OnDemand:
    """The rows of many episodes, each of which is read when one of its rows is first asked for."""

    def __init__(self, readers: Sequence[EpisodeEncoder], counts: Sequence[int]) -> None:
        self._unread = dict(enumerate(readers))
        self._edges = torch.tensor([0, *counts]).cumsum(0)
        self._features = Features((), torch.zeros(sum(counts), 2, dtype=torch.long))

    def read(self, rows: Tensor, policy: Policy) -> Tensors:
        if self._unread:
            episodes = torch.searchsorted(self._edges[1:], rows, right=True).unique().tolist()
            for number in filter(self._unread.__contains__, episodes):
                self._fetch(number, policy)
            if not self._unread:
                self._features = self._features._compacted()
        return self._features[rows].read(policy)

    def _fetch(self, number: int, policy: Policy) -> None:
        parts, places = list(self._features.parts), self._features.places
        first = int(self._edges[number])
        for batch in self._unread[number](policy):
            places[first : first + len(batch)] = batch.places + torch.tensor([len(parts), 0])
            first += len(batch)
            parts += batch.parts
        self._features = Features(tuple(parts), places)
        del self._unread[number]


_Part = Tensors | Observation | _OnDisk | _OnDemand


@dataclass(frozen=True)
class Features:
    """N encoded observations. Picking and joining rows copies none of them, if they are large."""

    parts: tuple[_Part, ...]
    """Each batch as it was encoded or, if there was no room for that, as it was seen."""
    places: Tensor
    """[N, 2]: each row's part, and its row there."""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Tensor) -> "Features":
        return Features(self.parts, self.places[rows.cpu()])

    @staticmethod
    def on_demand(readers: Sequence[EpisodeEncoder], counts: Sequence[int]) -> "Features":
        """Features of episodes with `counts` rows each. None is read before it is needed."""
        return _whole(_OnDemand(readers, counts), sum(counts))

    @staticmethod
    def join(batches: Sequence["Features"]) -> "Features":
        parts: list[_Part] = []
        places = []
        for batch in batches:
            places.append(batch.places + torch.tensor([len(parts), 0]))
            parts += batch.parts
        return Features(tuple(parts), torch.cat(places))._compacted()

    def _compacted(self) -> "Features":
        """Merged into one part, if that is a small copy. Each further part slows minibatches."""
        kept = [part for part in self.parts if isinstance(part, dict)]
        size = sum(tensor.nbytes for part in kept for tensor in part.values())
        if len(kept) < max(len(self.parts), 2) or size > _SMALL_BYTES:
            return self
        firsts = torch.tensor([0, *(len(next(iter(part.values()))) for part in kept)]).cumsum(0)
        rows = firsts[self.places[:, 0]] + self.places[:, 1]
        return Features((_joined(kept),), torch.stack([torch.zeros_like(rows), rows], 1))

    def to(self, device: torch.device) -> "Features":
        """Only its own rows of what was encoded go there. Observations wait until they are read."""
        parts: list[_Part] = []
        places = self.places.clone()
        for number in self.places[:, 0].unique().tolist():
            at, part = self.places[:, 0] == number, self.parts[number]
            places[at, 0] = len(parts)
            if isinstance(part, dict):
                rows, places[at, 1] = self.places[at, 1].unique(return_inverse=True)
                part = moved(take(part, rows), device)
            parts.append(part)
        return Features(tuple(parts), places)

    @property
    def cached(self) -> float:
        """The share of the rows that are encoded and in memory."""
        kept = torch.tensor([isinstance(part, dict) for part in self.parts])
        return kept[self.places[:, 0]].float().mean().item()

    def read(self, policy: Policy) -> Tensors:
        """The rows, of which `policy` encodes those that were not kept."""
        if len(self.parts) == 1 and isinstance(whole := self.parts[0], dict):
            return take(whole, self.places[:, 1])
        kept, seen, kept_at, seen_at = [], [], [], []
        for number in self.places[:, 0].unique().tolist():
            at, part = (self.places[:, 0] == number).nonzero()[:, 0], self.parts[number]
            rows = self.places[at, 1]
            own: Tensors | Observation
            if isinstance(part, _OnDemand):
                own = part.read(rows, policy)
            else:
                own = take(part, rows) if isinstance(part, dict) else part[rows]
            if isinstance(own, Observation):
                seen.append(own)
                seen_at.append(at)
            else:
                kept.append(own if isinstance(part, dict) else moved(own, policy.device))
                kept_at.append(at)
        if seen:
            with torch.no_grad():
                kept.append(policy.encode(Observation.join(seen).to(policy.device)))
        return take(_joined(kept), torch.cat(kept_at + seen_at).argsort())


class FeatureCache:
    """Keeps encodings until they fill `budget` bytes. After that it keeps the observations."""

    def __init__(self, budget: float = math.inf) -> None:
        self._budget = self._room = budget

    @property
    def full(self) -> bool:
        return self._room < 0

    def keep(self, observation: Observation, encoded: Tensors) -> Features:
        self._room -= _size(encoded)
        return _whole(
            observation.to(torch.device("cpu")) if self.full else encoded, len(observation)
        )

    @torch.no_grad()
    def add(self, observation: Observation, policy: Policy) -> Features:
        """As `keep`, and `policy` encodes them only if there is room left."""
        encoded = {} if self.full else policy.encode(observation.to(policy.device))
        return self.keep(observation, encoded)

    def reserve(self, size: int) -> None:
        """So many bytes are held beside it, for the same rows."""

    def clear(self) -> None:
        """What was kept has been let go, so all the room is free again."""
        self._room = self._budget


class DatasetCache(FeatureCache):
    """Holds at most `in_memory` bytes, and puts the rest in a temporary file in `folder`.

    Beyond `budget` bytes of encodings, it keeps the observations if they are the smaller.
    """

    def __init__(self, budget: float, in_memory: float, folder: Path) -> None:
        super().__init__(budget)
        self._memory, self._folder = in_memory, folder
        self._shrinks = True

    @cached_property
    def _file(self) -> _RowFile:
        return _RowFile(self._folder)

    def reserve(self, size: int) -> None:
        self._memory -= size

    @torch.no_grad()
    def add(self, observation: Observation, policy: Policy) -> Features:
        seen = observation.tensors()
        encoded: Tensors = {}
        if self._shrinks or not self.full:
            encoded = policy.encode(observation.to(policy.device))
            self._room, self._shrinks = self._room - _size(encoded), _size(encoded) <= _size(seen)
        is_encoded = self._shrinks or not self.full
        self._memory -= _size(encoded if is_encoded else seen)
        part: _Part = encoded if is_encoded else observation
        if self._memory < 0:
            instructions = None if is_encoded else observation.instructions
            part = _OnDisk(self._file.add(encoded if is_encoded else seen), instructions)
        return _whole(part, len(observation))


def _joined(parts: Sequence[Tensors]) -> Tensors:
    """Where their lengths differ on a later axis, zeros are added at its end."""
    joined = {}
    for name in parts[0]:
        tensors = [part[name] for part in parts]
        if len(shapes := {x.shape[1:] for x in tensors}) > 1:
            shape = [max(sizes) for sizes in zip(*shapes, strict=True)]
            tensors = [_widened(x, shape) for x in tensors]
        joined[name] = torch.cat(tensors)
    return joined


def _widened(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    wide = tensor.new_zeros(len(tensor), *shape)
    wide[tuple(map(slice, tensor.shape))] = tensor
    return wide


def _size(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def _whole(part: _Part, count: int) -> Features:
    rows = torch.arange(count)
    return Features((part,), torch.stack([torch.zeros_like(rows), rows], 1))
