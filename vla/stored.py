"""A network in one safetensors file with a JSON header, for policies and reward critics alike."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from vla import trust
from vla.allocation import AllocationError, AllocationLimit
from vla.buffers import take_optional
from vla.config import build, dump, modules_in
from vla.errors import HoneError
from vla.files import atomic, check_format, parse_json, refuse_lfs_pointer, to_json
from vla.memory import GB, available, size
from vla.migration import upgrade_checkpoint
from vla.policy import Tensors, nest, unnest
from vla.pretrained.borrowed import borrowed, fingerprint
from vla.pretrained.tuning import with_precision
from vla.pretrained.weights import write_file
from vla.spec import Spec

C = TypeVar("C")
M = TypeVar("M", bound=nn.Module)
_MAX_HEADER = 2**24


class FileFormat(NamedTuple):
    name: str
    version: int
    key: str
    """The header's key for the config, and the prefix of the weights."""
    config: type


@dataclass(frozen=True)
class StoredNetwork(Generic[C]):
    path: Path
    config: C
    spec: Spec
    weights: Tensors
    notes: dict[str, Any]
    """Plain data from whoever saved it, such as the simulator's settings."""
    state: Tensors
    """A learner's tensors, such as optimiser state, if training can resume from here."""
    borrowed: str | None
    """The fingerprint of the frozen pretrained weights, which are not among `weights`."""

    @classmethod
    def read(cls, file: Path, kind: FileFormat, *, tensors: bool) -> Self:
        header, held = _opened(file, kind, tensors=tensors)
        try:
            config: C = build(kind.config, header.get(kind.key), kind.key)
            spec = build(Spec, header.get("spec"), "spec")
            notes = build(dict[str, Any], header.get("notes"), "notes")
        except HoneError as error:
            noun = kind.name.removeprefix("hone-")
            raise HoneError(f"Cannot use the {noun} {file}. {error}") from error
        weights, state = unnest(kind.key, held), unnest("state", held)
        return cls(file, config, spec, weights, notes, state, header.get("borrowed"))

    def restore(self, make: Callable[[Spec], M]) -> M:
        """The network with these weights, unless its config asks for one far larger than they."""
        held = sum(tensor.nbytes for tensor in self.weights.values())
        # A pretrained model or a user's own class may have large parts that the file does not hold.
        whole = self.borrowed is None and all(map(trust.is_own, modules_in(dump(self.config))))
        limit = AllocationLimit(
            each=available(torch.device("cpu")),
            total=4 * held + GB if whole else math.inf,
            count=4 * len(self.weights) + (2000 if whole else 30_000),
        )
        try:
            with torch.random.fork_rng([]), limit:
                model = make(self.spec)
        except (AllocationError, MemoryError, OverflowError) as error:
            asked = str(error) or "a network beyond this memory"
            raise HoneError(
                f"The settings in {self.path} ask for {asked}, and it holds {size(held)} of "
                "weights. It is damaged, or too large for this machine."
            ) from error
        self.fill(model)
        return model.eval()

    def fill(self, model: nn.Module) -> None:
        """Load strictly: no weight may be missing, unexpected or of another shape."""
        if fingerprint(borrowed(model)) != self.borrowed:
            raise HoneError(
                f"The pretrained model that {self.path} names has changed since it was trained. "
                "Restore that model's files, or put them under its last name in HONE_MODELS."
            )
        take_optional(model, self.weights)
        needed = {name: tuple(tensor.shape) for name, tensor in own(model).items()}
        stored = {name: tuple(tensor.shape) for name, tensor in self.weights.items()}
        if wrong := sorted(key for key in needed | stored if needed.get(key) != stored.get(key)):
            lines = [
                f"  {name}: needs {needed.get(name, 'none')}, has {stored.get(name, 'none')}\n"
                for name in wrong[:8]
            ]
            raise HoneError(
                f"{len(wrong)} weights of {self.path} do not fit its network:\n{''.join(lines)}"
                "Load it with the code and the pretrained models that it was trained with."
            )
        model.load_state_dict(self.weights, strict=self.borrowed is None)


def own(model: nn.Module) -> Tensors:
    """The model's tensors, except frozen pretrained ones, which a checkpoint only names."""
    named = borrowed(model)
    return {name: tensor for name, tensor in model.state_dict().items() if name not in named}


def write(
    model: nn.Module,
    path: Path,
    kind: FileFormat,
    notes: dict[str, Any],
    state: Tensors,
    gathered: Tensors,
) -> None:
    """Write atomically. NaN and infinity are refused. `gathered` replace the model's tensors."""
    header = {
        "format": kind.name,
        "version": kind.version,
        kind.key: dump(with_precision(model.config), kind.config),
        "spec": dump(model.spec, Spec),
        "notes": notes,
    }
    tensors = nest(kind.key, own(model) | gathered) | nest("state", state)
    if broken := _not_finite(tensors):
        raise HoneError(
            f"{broken} is not finite, so {path} was left as it was. Lower the learning rate."
        )
    if mark := fingerprint(borrowed(model)):
        header["borrowed"] = mark
    with atomic(path) as partial:
        write_file(partial, tensors, {"hone": to_json(header)})


def _opened(file: Path, kind: FileFormat, *, tensors: bool) -> tuple[dict[str, Any], Tensors]:
    """The header of a file of that format, and its `tensors` if they are wanted."""
    try:
        with file.open("rb") as raw:
            refuse_lfs_pointer(raw.read(40), str(file))
        with safe_open(file, "pt") as stored:
            if len(text := (stored.metadata() or {}).get("hone", "null")) > _MAX_HEADER:
                raise ValueError(f"its settings are over {_MAX_HEADER >> 20} MB")
            header = upgrade_checkpoint(
                check_format(parse_json(text), kind.name, kind.version, file)
            )
            names = stored.keys() if tensors else []
            held = {name: stored.get_tensor(name).clone() for name in names}
    except (SafetensorError, OSError, ValueError) as error:
        raise HoneError(
            f"The checkpoint {file} is cut off, damaged or not a safetensors file ({error}). "
            "Copy it again, or use another checkpoint of the run."
        ) from error
    if broken := _not_finite(held):
        raise HoneError(f"The checkpoint {file} is damaged: {broken} is not finite. Use another.")
    return header, held


def _not_finite(tensors: Tensors) -> str | None:
    return next((name for name, tensor in tensors.items() if not tensor.isfinite().all()), None)
