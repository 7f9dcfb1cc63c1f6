"""A trained reward critic in one safetensors file, with its config and Spec. No pickles."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from vla import stored
from vla.checkpoint import find
from vla.config import build, dump
from vla.critics.network import CriticNetwork, NetworkConfig
from vla.errors import HoneError
from vla.policy import Tensors, nest, unnest
from vla.spec import Spec

FORMAT, VERSION = "hone-critic", 2


@dataclass(frozen=True)
class CriticCheckpoint:
    path: Path
    config: NetworkConfig
    spec: Spec
    notes: dict[str, Any]
    weights: Tensors
    state: Tensors
    borrowed: str | None

    def network(self) -> CriticNetwork:
        make = partial(self.config.build, self.spec)
        network = stored.built(make, self.config, self.weights, self.borrowed, self.path)
        stored.fill(network, self.weights, self.borrowed, self.path)
        return network.eval()


def save(network: CriticNetwork, path: Path, notes: dict[str, Any], state: Tensors) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "network": dump(network.config, NetworkConfig),
        "spec": dump(network.spec, Spec),
        "notes": notes,
    }
    stored.write(network, path, header, nest("network", stored.own(network)) | nest("state", state))


def read(path: str | os.PathLike[str], *, tensors: bool = True) -> CriticCheckpoint:
    file = find(path, "train-critic")
    header, contents = stored.opened(file, FORMAT, VERSION, tensors=tensors)
    try:
        config = build(NetworkConfig, header.get("network"), "network")
        spec = build(Spec, header.get("spec"), "spec")
        notes = build(dict[str, Any], header.get("notes"), "notes")
    except HoneError as error:
        raise HoneError(f"Cannot use the critic {file}. {error}") from error
    weights, state = unnest("network", contents), unnest("state", contents)
    return CriticCheckpoint(file, config, spec, notes, weights, state, header.get("borrowed"))
