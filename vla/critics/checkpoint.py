"""A trained reward critic in one safetensors file, with its config and Spec. No pickles."""

import os
from pathlib import Path
from typing import Any

from vla import stored
from vla.checkpoint import find
from vla.critics.network import CriticNetwork, NetworkConfig
from vla.policy import Tensors

FORMAT = stored.FileFormat("hone-critic", 2, "network", NetworkConfig)


class CriticCheckpoint(stored.StoredNetwork[NetworkConfig]):
    def network(self) -> CriticNetwork:
        return self.restore(self.config.build)


def save(network: CriticNetwork, path: Path, notes: dict[str, Any], state: Tensors) -> None:
    stored.write(network, path, FORMAT, notes, state, {})


def read(path: str | os.PathLike[str], *, tensors: bool = True) -> CriticCheckpoint:
    return CriticCheckpoint.read(find(path, "train-critic"), FORMAT, tensors=tensors)
