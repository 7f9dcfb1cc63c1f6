"""The protocol of dataset writers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from vla.data.episode import Episode
from vla.data.video import Encoding
from vla.spec import Spec


@dataclass(frozen=True)
class ExportOptions:
    spec: Spec
    name: str
    """The last part of the path that the export will have."""
    gamma: float = 0.99
    """The discount factor of the returns-to-go."""
    video: Encoding = field(default_factory=Encoding)
    flat: bool = False
    """HDF5 alone: D4RL's arrays, in place of robomimic's groups."""


Writer = Callable[[Iterable[tuple[str, Episode]], Path, ExportOptions], list[str]]
"""Writes the episodes, holding one at a time. Returns warnings on what was lost.

Each comes with its split, "train" or "valid", and all of the first come first. There is at least
one, and each has frames if the Spec has cameras. The path is an empty folder, or for HDF5 a file
that is not there yet. The caller renames it when all is written.
"""
