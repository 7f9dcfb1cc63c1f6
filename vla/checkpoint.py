"""A policy in one safetensors file, with its config, Spec and statistics. Nothing is pickled."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from vla.config import build, dump
from vla.errors import HoneError
from vla.files import atomic, check_format, to_json
from vla.policy import Policy, PolicyConfig, Tensors, nest, unnest
from vla.pretrained.borrowed import borrowed, fingerprint
from vla.pretrained.weights import write_file
from vla.spec import Spec

FORMAT, VERSION = "hone-checkpoint", 1
FOLDER = "checkpoints"
"""Where a run folder keeps them."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    config: PolicyConfig
    spec: Spec
    weights: Tensors
    notes: dict[str, Any] = field(default_factory=dict)
    """Plain data from whoever saved it, such as the simulator's settings."""
    state: Tensors = field(default_factory=dict)
    """A learner's tensors, if training is to go on from here."""
    borrowed: str | None = None
    """The fingerprint of the frozen pretrained weights, which are not among `weights`."""

    def policy(self) -> Policy:
        with torch.random.fork_rng([]):
            policy = self.config.build(self.spec)
        self.fill(policy)
        return policy.eval()

    def fill(self, policy: Policy) -> None:
        """Load the weights strictly: none may be missing, spare or of another shape."""
        if fingerprint(borrowed(policy)) != self.borrowed:
            raise HoneError(
                f"The pretrained model that {self.path} names has changed since it was trained. "
                "Restore that model's files, or put them under its last name in HONE_MODELS."
            )
        own = {name: tuple(tensor.shape) for name, tensor in _own(policy).items()}
        stored = {name: tuple(tensor.shape) for name, tensor in self.weights.items()}
        if wrong := sorted(name for name in own | stored if own.get(name) != stored.get(name)):
            lines = [
                f"  {name}: needs {own.get(name, 'none')}, has {stored.get(name, 'none')}\n"
                for name in wrong[:8]
            ]
            raise HoneError(
                f"{len(wrong)} weights of {self.path} do not fit its policy:\n{''.join(lines)}"
                "Load it with the code and the pretrained models that it was trained with."
            )
        policy.load_state_dict(self.weights, strict=self.borrowed is None)


def save(
    policy: Policy,
    path: str | os.PathLike[str],
    notes: dict[str, Any] | None = None,
    state: Tensors | None = None,
    gathered: Tensors | None = None,
) -> None:
    """Write `policy` to the file `path`, whole or not at all. It refuses NaN and infinity.

    `gathered` are the whole of any weights of which the policy holds only a shard.
    """
    tensors = nest("policy", _own(policy) | (gathered or {})) | nest("state", state or {})
    if broken := _not_finite(tensors):
        raise HoneError(f"{broken} is not finite, so {path} was left as it was. Lower the rate.")
    header = {
        "format": FORMAT,
        "version": VERSION,
        "policy": dump(policy.config, PolicyConfig),
        "spec": dump(policy.spec, Spec),
        "notes": notes or {},
    }
    if mark := fingerprint(borrowed(policy)):
        header["borrowed"] = mark
    build(PolicyConfig, header["policy"], "policy")  # type: ignore[type-abstract]  # As `read` will.
    with atomic(Path(path).expanduser()) as partial:
        write_file(partial, tensors, {"hone": to_json(header)})


def read(path: str | os.PathLike[str], *, tensors: bool = True) -> Checkpoint:
    """Without `tensors`, only what the header says: that is quick at any size."""
    file = find(path)
    try:
        with safe_open(file, "pt") as stored:
            header = json.loads((stored.metadata() or {}).get("hone", "null"))
            check_format(header, FORMAT, VERSION, file)
            names = stored.keys() if tensors else []
            held = {name: stored.get_tensor(name).clone() for name in names}
    except (SafetensorError, OSError, ValueError) as error:
        raise HoneError(
            f"The checkpoint {file} is cut off, damaged or not a safetensors file ({error}). "
            "Copy it again, or use another checkpoint of the run."
        ) from error
    if broken := _not_finite(held):
        raise HoneError(f"The checkpoint {file} is damaged: {broken} is not finite. Use another.")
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


def find(path: str | os.PathLike[str]) -> Path:
    """`path` if it is a file; in a run folder, the final checkpoint, or else the latest."""
    path = Path(path).expanduser()
    names = ("final.safetensors", "latest.safetensors")
    for candidate in (path, *(folder / name for folder in (path / FOLDER, path) for name in names)):
        if os.path.isfile(candidate):  # Unlike Path's, it answers for any string.
            return candidate
    what = "holds no checkpoint" if os.path.isdir(path) else "does not exist"
    raise HoneError(f"{path} {what}. Give a run folder of train-sim, or a .safetensors checkpoint.")


def _own(policy: Policy) -> Tensors:
    named = borrowed(policy)
    return {name: tensor for name, tensor in policy.state_dict().items() if name not in named}


def _not_finite(tensors: Tensors) -> str | None:
    return next((name for name, tensor in tensors.items() if not tensor.isfinite().all()), None)
