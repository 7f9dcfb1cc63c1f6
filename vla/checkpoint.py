"""A policy in one safetensors file, with its config, Spec and statistics. Nothing is pickled."""

import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from vla.config import build, dump
from vla.errors import HoneError
from vla.files import user_path
from vla.policy import Policy, PolicyConfig, Tensors, nest, unnest
from vla.spec import Spec
from vla.stored import built, fill, opened, own, write

FORMAT, VERSION = "hone-checkpoint", 2
FOLDER = "checkpoints"
"""The subfolder of a run that holds its checkpoints."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    config: PolicyConfig
    spec: Spec
    weights: Tensors
    notes: dict[str, Any] = field(default_factory=dict)
    """Plain data from whoever saved it, such as the simulator's settings."""
    state: Tensors = field(default_factory=dict)
    """A learner's tensors, such as optimiser state, if training can resume from here."""
    borrowed: str | None = None
    """The fingerprint of the frozen pretrained weights, which are not among `weights`."""

    def policy(self) -> Policy:
        make = partial(self.config.build, self.spec)
        policy = built(make, self.config, self.weights, self.borrowed, self.path)
        self.fill(policy)
        return policy.eval()

    def fill(self, policy: Policy) -> None:
        fill(policy, self.weights, self.borrowed, self.path)


def save(
    policy: Policy,
    path: str | os.PathLike[str],
    notes: dict[str, Any] | None = None,
    state: Tensors | None = None,
    gathered: Tensors | None = None,
) -> None:
    """Write `policy` to the file `path` atomically. NaN and infinity are refused.

    `notes` is any JSON data, and `state` is a learner's tensors. Under FSDP, `gathered` holds the
    full weights of which the policy has only a shard.
    """
    header = {
        "format": FORMAT,
        "version": VERSION,
        "policy": dump(policy.config, PolicyConfig),
        "spec": dump(policy.spec, Spec),
        "notes": notes or {},
    }
    build(PolicyConfig, header["policy"], "policy")  # type: ignore[type-abstract]  # As `read` will.
    tensors = nest("policy", own(policy) | (gathered or {})) | nest("state", state or {})
    write(policy, user_path(path), header, tensors)


def read(path: str | os.PathLike[str], *, tensors: bool = True) -> Checkpoint:
    """With `tensors=False`, read only the header, which is quick at any size."""
    file = find(path)
    header, held = opened(file, FORMAT, VERSION, tensors=tensors)
    try:
        config = build(PolicyConfig, header.get("policy"), "policy")  # type: ignore[type-abstract]
        spec = build(Spec, header.get("spec"), "spec")
        notes = build(dict[str, Any], header.get("notes"), "notes")
    except HoneError as error:
        raise HoneError(f"Cannot use the checkpoint {file}. {error}") from error
    if config.starts_programs:
        raise HoneError(f"{file} would start a program, as no checkpoint may. Use policy= for it.")
    weights, state = unnest("policy", held), unnest("state", held)
    return Checkpoint(file, config, spec, weights, notes, state, header.get("borrowed"))


def find(path: str | os.PathLike[str], command: str = "train-sim") -> Path:
    """`path` if it is a file; in a run folder, the final checkpoint, or else the latest."""
    path = user_path(path)
    names = ("final.safetensors", "latest.safetensors")
    for candidate in (path, *(folder / name for folder in (path / FOLDER, path) for name in names)):
        if os.path.isfile(candidate):  # Unlike Path's, it answers for any string.
            return candidate
    what = "holds no checkpoint" if os.path.isdir(path) else "does not exist"
    raise HoneError(f"{path} {what}. Give a run folder of {command}, or a .safetensors checkpoint.")
