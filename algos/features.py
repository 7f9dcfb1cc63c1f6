"""What a policy's frozen part made of each observation, kept so that no epoch runs it again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from vla.observation import Observation
from vla.policy import Policy, Tensors, join, moved, take

_SMALL_BYTES = 2**26


@dataclass(frozen=True)
class Features:
    """N encoded observations. Picking and joining rows copies none of them, if they are large."""

    parts: tuple[Tensors | Observation, ...]
    """Each batch as it was encoded or, if there was no room for that, as it was seen."""
    places: Tensor
    """[N, 2]: each row's part, and its row there."""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Tensor) -> "Features":
        return Features(self.parts, self.places[rows.cpu()])

    @staticmethod
    def join(batches: Sequence["Features"]) -> "Features":
        parts: list[Tensors | Observation] = []
        places = []
        for batch in batches:
            places.append(batch.places + torch.tensor([len(parts), 0]))
            parts += batch.parts
        return Features(tuple(parts), torch.cat(places))._compacted()

    def _compacted(self) -> "Features":
        """In one part if that is a small copy. Every further part slows each minibatch."""
        kept = [part for part in self.parts if not isinstance(part, Observation)]
        size = sum(tensor.nbytes for part in kept for tensor in part.values())
        if len(kept) < max(len(self.parts), 2) or size > _SMALL_BYTES:
            return self
        firsts = torch.tensor([0, *(len(next(iter(part.values()))) for part in kept)]).cumsum(0)
        rows = firsts[self.places[:, 0]] + self.places[:, 1]
        return Features((join(kept),), torch.stack([torch.zeros_like(rows), rows], 1))

    def to(self, device: torch.device) -> "Features":
        """Only its own rows of what was encoded go there. Observations wait until they are read."""
        parts: list[Tensors | Observation] = []
        places = self.places.clone()
        for number in self.places[:, 0].unique().tolist():
            at, part = self.places[:, 0] == number, self.parts[number]
            places[at, 0] = len(parts)
            if not isinstance(part, Observation):
                rows, places[at, 1] = self.places[at, 1].unique(return_inverse=True)
                part = moved(take(part, rows), device)
            parts.append(part)
        return Features(tuple(parts), places)

    @property
    def cached(self) -> float:
        """The share of the rows that need no encoding."""
        kept = torch.tensor([not isinstance(part, Observation) for part in self.parts])
        return kept[self.places[:, 0]].float().mean().item()

    def read(self, policy: Policy) -> Tensors:
        """The rows, of which `policy` encodes those that were not kept."""
        if len(self.parts) == 1 and not isinstance(whole := self.parts[0], Observation):
            return take(whole, self.places[:, 1])
        kept, seen, kept_at, seen_at = [], [], [], []
        for number in self.places[:, 0].unique().tolist():
            at, part = (self.places[:, 0] == number).nonzero()[:, 0], self.parts[number]
            if isinstance(part, Observation):
                seen.append(part[self.places[at, 1]])
                seen_at.append(at)
            else:
                kept.append(take(part, self.places[at, 1]))
                kept_at.append(at)
        if seen:
            with torch.no_grad():
                kept.append(policy.encode(Observation.join(seen).to(policy.device)))
        return take(join(kept), torch.cat(kept_at + seen_at).argsort())


class FeatureCache:
    """Keeps encodings until they fill `budget` bytes. After that it keeps the observations."""

    def __init__(self, budget: float = math.inf) -> None:
        self._budget = self._room = budget

    @property
    def full(self) -> bool:
        return self._room < 0

    def keep(self, observation: Observation, encoded: Tensors) -> Features:
        self._room -= sum(tensor.nbytes for tensor in encoded.values())
        part = observation.to(torch.device("cpu")) if self.full else encoded
        rows = torch.arange(len(observation))
        return Features((part,), torch.stack([torch.zeros_like(rows), rows], 1))

    @torch.no_grad()
    def add(self, observation: Observation, policy: Policy) -> Features:
        """As `keep`, and `policy` encodes them only if there is room left."""
        encoded = {} if self.full else policy.encode(observation.to(policy.device))
        return self.keep(observation, encoded)

    def clear(self) -> None:
        """What was kept has been let go, so all the room is free again."""
        self._room = self._budget
