"""Published weights, read strictly onto an empty model, and written back."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from vla.errors import HoneError, require_extra
from vla.files import write_json
from vla.pretrained.source import read_mapping

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
_LISTED = 8
"""The most names of each kind that an error lists."""
_FAMILY = "policy= names its family"


@contextmanager
def empty() -> Iterator[None]:
    """Modules made inside have parameters with shapes and no memory. Their buffers are real."""
    require_extra("vla", "accelerate")
    from accelerate import init_empty_weights

    with init_empty_weights(include_buffers=False):
        yield


def read_weights(folder: Path) -> dict[str, Tensor]:
    """A folder's model.safetensors, or its shards. They are mapped, and take no memory yet."""
    if (folder / SINGLE).is_file():
        return read_file(folder / SINGLE)
    if not (folder / INDEX).is_file():
        raise HoneError(
            f"{folder} has no {SINGLE} and no {INDEX}. Pickled weights are never read: save the "
            "model as safetensors with its own tools."
        )
    if not isinstance(shards := read_mapping(folder / INDEX).get("weight_map"), dict):
        raise HoneError(f"{folder / INDEX} has no weight_map. Restore it from a copy.")
    files = sorted({folder / Path(str(name)).name for name in shards.values()})
    return {name: tensor for file in files for name, tensor in read_file(file).items()}


def read_file(file: Path) -> dict[str, Tensor]:
    try:
        with safe_open(file, "pt") as stored:
            return {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, ValueError) as error:
        raise HoneError(
            f"{file} is missing, cut off or not a safetensors file ({error}). Download it again; "
            "in a git clone, with `git lfs pull`."
        ) from error


def write_file(file: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    """It copies only what it must: a model may fill half of the memory."""
    copies, seen = {}, set()
    for name, tensor in tensors.items():
        tied = (place := tensor.untyped_storage().data_ptr()) in seen  # safetensors refuses those.
        copies[name] = tensor.detach().to("cpu", copy=tied).contiguous()
        seen.add(place)
    try:
        file.touch()
        usual = file.stat().st_mode
        save_file(copies, file, metadata)
        file.chmod(usual)  # safetensors leaves it for its owner alone.
    except SafetensorError as error:  # That is how it reports a full disk.
        raise OSError(str(error)) from error


def require_fit(
    needed: Mapping[str, Tensor], given: Mapping[str, Tensor], source: object, check: str = _FAMILY
) -> None:
    """Raise unless `given`, from `source`, has just the names and shapes of `needed`."""
    faults = {
        "Missing": [name for name in needed if name not in given],
        "Extra": [name for name in given if name not in needed],
        "Of another shape": [
            f"{name} is {list(given[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in needed.items()
            if name in given and given[name].shape != tensor.shape
        ],
    }
    if any(faults.values()):
        lines = [
            f"  {kind} ({len(names)}): {', '.join(names[:_LISTED])}"
            + (", ...\n" if len(names) > _LISTED else "\n")
            for kind, names in faults.items()
            if names
        ]
        raise HoneError(
            f"The weights of {source} do not fit the model that its config describes.\n"
            f"{''.join(lines)}Check that {check}, and that the folder is whole."
        )


def load_into(
    module: nn.Module, weights: Mapping[str, Tensor], source: object, check: str = _FAMILY
) -> None:
    """Give an `empty` module `weights`, strictly. They keep the file's dtype until it is tuned."""
    require_fit(module.state_dict(), weights, source, check)
    for name, tensor in weights.items():
        if not (tensor.is_meta or _is_finite(tensor)):
            raise HoneError(f"{source} is damaged: {name} is not finite. Download it again.")
    module.load_state_dict(weights, assign=True)


def _is_finite(tensor: Tensor) -> bool:
    """By its extremes, which a NaN reaches too. That takes one pass, and no memory."""
    return not tensor.numel() or bool(torch.stack(tensor.aminmax()).isfinite().all())


@torch.no_grad()
def merged(module: nn.Module) -> dict[str, Tensor]:
    """`module`'s weights as if it had no LoRA adapters and did the same. It is left as it is."""
    weights = {name: t.cpu() for name, t in module.state_dict().items() if ".lora_" not in name}
    for path, layer in module.named_modules():
        if hasattr(layer, "lora_A"):
            name = f"{path}.base_layer.weight"
            change = layer.get_delta_weight("default").cpu()
            # In float32 whatever the base: bfloat16 would round most of a small change away.
            weights[name] = weights[name].float() + change
    return {name.replace(".base_layer.", "."): tensor for name, tensor in weights.items()}


def write_weights(
    folder: Path, weights: Mapping[str, Tensor], shard_bytes: float = float("inf")
) -> None:
    """As model.safetensors or, beyond `shard_bytes`, as shards with transformers' index."""
    shards: list[dict[str, Tensor]] = [{}]
    for name, tensor in weights.items():
        if shards[-1] and sum(t.nbytes for t in shards[-1].values()) + tensor.nbytes > shard_bytes:
            shards.append({})
        shards[-1][name] = tensor
    places: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors" if shards[1:] else SINGLE
        write_file(folder / file, shard, {"format": "pt"})
        places |= dict.fromkeys(shard, file)
    if shards[1:]:
        total = sum(tensor.nbytes for tensor in weights.values())
        write_json(folder / INDEX, {"metadata": {"total_size": total}, "weight_map": places})
