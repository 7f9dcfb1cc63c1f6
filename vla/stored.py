"""A network in one safetensors file with a JSON header, for policies and reward critics alike."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from vla import trust
from vla.allocation import AllocationError, AllocationLimit
from vla.buffers import take_optional
from vla.config import dump, modules_in
from vla.errors import HoneError
from vla.files import atomic, check_format, parse_json, refuse_lfs_pointer, to_json
from vla.memory import GB, available, size
from vla.migration import upgrade_checkpoint
from vla.policy import Tensors
from vla.pretrained.borrowed import borrowed, fingerprint
from vla.pretrained.weights import write_file

M = TypeVar("M", bound=nn.Module)
_MAX_HEADER = 2**24


def own(model: nn.Module) -> Tensors:
    """The model's tensors, except frozen pretrained ones, which a checkpoint only names."""
    named = borrowed(model)
    return {name: tensor for name, tensor in model.state_dict().items() if name not in named}


def write(model: nn.Module, path: Path, header: dict[str, Any], tensors: Tensors) -> None:
    """Write atomically. NaN and infinity are refused."""
    if broken := _not_finite(tensors):
        raise HoneError(
            f"{broken} is not finite, so {path} was left as it was. Lower the learning rate."
        )
    if mark := fingerprint(borrowed(model)):
        header = header | {"borrowed": mark}
    with atomic(path) as partial:
        write_file(partial, tensors, {"hone": to_json(header)})


def opened(file: Path, kind: str, version: int, *, tensors: bool) -> tuple[dict[str, Any], Tensors]:
    """The header of a file of that format, and its `tensors` if they are wanted."""
    try:
        with file.open("rb") as raw:
            refuse_lfs_pointer(raw.read(40), str(file))
        with safe_open(file, "pt") as stored:
            if len(text := (stored.metadata() or {}).get("hone", "null")) > _MAX_HEADER:
                raise ValueError(f"its settings are over {_MAX_HEADER >> 20} MB")
            header = upgrade_checkpoint(check_format(parse_json(text), kind, version, file))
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


def built(
    build: Callable[[], M], config: object, weights: Tensors, mark: str | None, path: Path
) -> M:
    """The network that `config` describes, unless that is far larger than its `weights`."""
    held = sum(tensor.nbytes for tensor in weights.values())
    # A pretrained model, or a user's own class, may have large parts that the file does not hold.
    whole = mark is None and all(map(trust.is_own, modules_in(dump(config))))
    limit = AllocationLimit(
        each=available(torch.device("cpu")),
        total=4 * held + GB if whole else math.inf,
        count=4 * len(weights) + (2000 if whole else 30_000),
    )
    try:
        with torch.random.fork_rng([]), limit:
            return build()
    except (AllocationError, MemoryError, OverflowError) as error:
        raise HoneError(
            f"The settings in {path} ask for {str(error) or 'a network beyond this memory'}, and "
            f"it holds {size(held)} of weights. It is damaged, or too large for this machine."
        ) from error


def fill(model: nn.Module, weights: Tensors, mark: str | None, path: Path) -> None:
    """Load strictly: no weight may be missing, unexpected or of another shape."""
    if fingerprint(borrowed(model)) != mark:
        raise HoneError(
            f"The pretrained model that {path} names has changed since it was trained. "
            "Restore that model's files, or put them under its last name in HONE_MODELS."
        )
    take_optional(model, weights)
    needed = {name: tuple(tensor.shape) for name, tensor in own(model).items()}
    stored = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    if wrong := sorted(name for name in needed | stored if needed.get(name) != stored.get(name)):
        lines = [
            f"  {name}: needs {needed.get(name, 'none')}, has {stored.get(name, 'none')}\n"
            for name in wrong[:8]
        ]
        raise HoneError(
            f"{len(wrong)} weights of {path} do not fit its network:\n{''.join(lines)}"
            "Load it with the code and the pretrained models that it was trained with."
        )
    model.load_state_dict(weights, strict=mark is None)


def _not_finite(tensors: Tensors) -> str | None:
    return next((name for name, tensor in tensors.items() if not tensor.isfinite().all()), None)
