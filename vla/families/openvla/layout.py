"""The files of a published OpenVLA or OpenVLA-OFT checkpoint."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import torch
from torch import Tensor

from vla.config import TwoOrMore, build
from vla.errors import HoneError, suggest
from vla.families.openvla.model import PrismaticArchitecture
from vla.families.openvla.vision import DINOV2, SIGLIP, TowerSize
from vla.files import write_bytes
from vla.policy import Tensors
from vla.pretrained.source import locate, read_mapping
from vla.pretrained.weights import read_file

CONFIG, PROCESSOR, STATISTICS = "config.json", "preprocessor_config.json", "dataset_statistics.json"
FILES = ("*.json", "model*.safetensors", "tokenizer.model", "*_checkpoint.pt", "*_prismatic.py")
"""What is downloaded. The code is never run: it is copied to exports, for upstream's loader."""
_Bins: Any = Annotated[int, TwoOrMore]
_SUPPORTED = {
    "model_type": "openvla",
    "vision_backbone_id": "dinosiglip-vit-so-224px",
    "llm_backbone_id": "llama2-7b-pure",
    "image_resize_strategy": "resize-naive",
}
_LLAMA = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "hidden_act"),
    *("num_attention_heads", "num_key_value_heads", "rms_norm_eps", "pad_token_id"),
    *("rope_theta", "rope_scaling", "rope_parameters", "max_position_embeddings"),
)
"""Published configs leave most of these out, and mean LlamaConfig's defaults, not Llama 2's."""
_UNSUPPORTED_PARTS = {"vision_backbone": "FiLM", "noisy_action_projector": "a diffusion head"}


def read_architecture(folder: Path) -> PrismaticArchitecture:
    from transformers import LlamaConfig

    if (folder / "lora_adapter").is_dir() and not (folder / CONFIG).exists():
        raise HoneError(
            f"{folder} has a lora_adapter and no merged weights. Merge them with OpenVLA-OFT's "
            "merge_lora_weights_and_save.py."
        )
    config = read_mapping(folder / CONFIG)
    for key, value in _SUPPORTED.items():
        if config.get(key) != value:
            raise HoneError(
                f"{folder / CONFIG} has {key} {config.get(key)!r}, and only {value!r} is "
                "supported. Check policy= and policy.source."
            )
    for part, feature in _UNSUPPORTED_PARTS.items():
        if file := find_part(folder, part):
            raise HoneError(
                f"{file} shows that this checkpoint uses {feature}, which is not supported. "
                "Choose one that was trained without it."
            )
    # Only small test models have this key. A published config names timm models.
    sizes = config.get("tower_sizes")
    towers = build(tuple[TowerSize, TowerSize], sizes, "tower_sizes") if sizes else (DINOV2, SIGLIP)
    try:
        given = {key: value for key, value in config["text_config"].items() if key in _LLAMA}
        text = LlamaConfig.from_dict(given, attn_implementation="sdpa")
        end = text.vocab_size - config.get("pad_to_multiple_of", 64)
        action_ids = range(end - build(_Bins, config.get("n_action_bins", 256), "bins"), end)
        pixels = int(config.get("image_sizes", [224])[0])
    except Exception as error:  # Transformers' own checks raise errors of many kinds.
        raise HoneError(f"{folder / CONFIG} is damaged ({error!r}). Download it again.") from error
    colours = _read_colours(folder / PROCESSOR)
    return PrismaticArchitecture(text, towers, pixels, colours, action_ids)


def _read_colours(file: Path) -> list[tuple[list[float], list[float]]]:
    """Upstream applies tvf_normalize_params, which are `means` and `stds` rounded to bfloat16."""
    processor = read_mapping(file)
    try:
        pairs = [(p["mean"], p["std"]) for p in processor.get("tvf_normalize_params", ())]
        pairs = pairs or list(zip(processor["means"], processor["stds"], strict=True))
        if torch.tensor(pairs).shape == (2, 2, 3):
            return pairs
    except (KeyError, TypeError, ValueError, RuntimeError):
        pass
    raise HoneError(f"{file} lacks the means and stds of two vision towers. Download it again.")


def read_statistics(folder: Path, key: str | None) -> tuple[dict[str, Any], str]:
    """Each dataset's statistics by its name, and the name that `key` stands for."""
    inherited = read_mapping(folder / CONFIG).get("norm_stats")
    inherited = inherited if isinstance(inherited, dict) else {}
    # Fine-tuning writes this file, and leaves the base model's statistics in the config.
    tuned = read_mapping(folder / STATISTICS) if (folder / STATISTICS).exists() else inherited
    if not tuned:
        raise HoneError(
            f"{folder} has no statistics: no {STATISTICS}, and no norm_stats in {CONFIG}. Restore "
            "them, or set policy.statistics=fresh and imitate demonstrations."
        )
    if key is None:
        if len(tuned) > 1:
            raise HoneError(
                f"{folder} has statistics of {len(tuned)} datasets. Set policy.unnorm_key to one "
                f"of {', '.join(tuned)}; or for a new robot, set policy.statistics=fresh."
            )
        key = next(iter(tuned))
    for table in (tuned, inherited):
        for name in (key, f"{key}_no_noops"):
            if isinstance(table.get(name), dict):
                return tuned | {name: table[name]}, name
    raise HoneError(f"policy.unnorm_key: {folder} has no statistics {key!r}. {suggest(key, tuned)}")


def find_part(folder: Path, part: str) -> Path | None:
    """The file in which OpenVLA-OFT keeps `part`, such as action_head--150000_checkpoint.pt."""
    files = sorted(folder.glob(f"{part}*checkpoint*.pt"))
    if files[1:]:
        names = " and ".join(file.name for file in files)
        raise HoneError(f"{folder} has {names}. Keep only the one that goes with its weights.")
    return files[0] if files else None


def read_part(file: Path) -> Tensors:
    try:
        stored = torch.load(file, "cpu", weights_only=True)
    except Exception as error:  # A damaged archive can raise nearly anything.
        raise HoneError(
            f"{file} is cut off, or holds more than tensors ({type(error).__name__}). Download it "
            "again; in a git clone, with `git lfs pull`."
        ) from error
    if not isinstance(stored, dict) or not all(isinstance(t, Tensor) for t in stored.values()):
        raise HoneError(f"{file} is not a module's state_dict. Download it again.")
    return {str(name).removeprefix("module."): tensor for name, tensor in stored.items()}


def write_part(folder: Path, part: str, weights: Mapping[str, Tensor]) -> None:
    buffer = io.BytesIO()  # Given a path, torch reports a full disk as a RuntimeError.
    torch.save({name: tensor.cpu() for name, tensor in weights.items()}, buffer)
    write_bytes(folder / f"{part}--latest_checkpoint.pt", buffer.getvalue())


def locate_adapter(source: str) -> Path:
    folder = locate(source, files=["*adapter_config.json", "*adapter_model.safetensors"])
    return folder / "lora_adapter" if (folder / "lora_adapter").is_dir() else folder


def merge_adapter(weights: Tensors, source: str, dtype: torch.dtype) -> None:
    """Add peft's LoRA adapter at `source` to `weights`. Those that it changes become `dtype`."""
    folder = locate_adapter(source)
    config = read_mapping(folder / "adapter_config.json")
    variants = ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern", "fan_in_fan_out")
    if used := [name for name in variants if config.get(name)]:
        raise HoneError(f"{folder} uses {used[0]}, which is not supported. Merge it with peft.")
    alpha = build(float, config.get("lora_alpha"), f"lora_alpha of {folder}")
    stored = {
        name.removeprefix("base_model.model.").replace(".base_layer.", "."): tensor
        for name, tensor in read_file(folder / "adapter_model.safetensors").items()
    }
    weights |= {name: tensor for name, tensor in stored.items() if ".lora_" not in name}
    for layer in sorted({name.partition(".lora_")[0] for name in stored if ".lora_" in name}):
        try:
            base = weights[f"{layer}.weight"]
            down, up = (stored[f"{layer}.lora_{side}.weight"].flatten(1).double() for side in "AB")
            # In float64, so that every processor rounds the sum to the same weights.
            total = torch.addmm(base.flatten(1).double(), up, down, alpha=alpha / len(down))
        except (KeyError, RuntimeError) as error:
            raise HoneError(
                f"The adapter {folder} does not fit the model at {layer}. Set policy.source to "
                "the model that it was trained on."
            ) from error
        weights[f"{layer}.weight"] = total.view_as(base).to(dtype)
