"""Each published family with random weights, at full size or smaller, with no download.

A checkpoint is written in its family's own layout, and loaded as any other. Its file of weights is
one hole, which takes no disk and reads as zeros. `randomize` then fills the loaded weights.
"""

import json
import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vla.files import write_json
from vla.pretrained.tuning import Tuning
from vla.pretrained.weights import SINGLE, empty

Data = dict[str, Any]
_BLOCK = 1_000_003
"""Random numbers that are repeated through a weight. It is a prime, so no two rows are alike."""
_MARKS = ("<pad>", "<unk>", "<bos>", "<s>", "</s>", "\N{LOWER ONE EIGHTH BLOCK}", "<image>", "<|>")
_CHAT = (
    "<s> user {% for part in messages[0].content %}"
    "{{ part.text if part.type == 'text' else '<|><image><|>' }}{% endfor %}</s>"
)


@dataclass(frozen=True)
class Size:
    share: float = 1.0
    """Of the published number of layers in each stack, and of the vocabulary."""
    divisor: int = 1
    """Of the published widths: 1, 2, 4 or 8."""

    def count(self, published: int, least: int = 1) -> int:
        return max(least, round(published * self.share))

    def width(self, published: int) -> int:
        return published // self.divisor


def _pi(folder: Path, size: Size, *, pi05: bool) -> Data:
    from vla.families.pi.gemma import GemmaSize
    from vla.families.pi.keys import published_name
    from vla.families.pi.network import PiArchitecture, PiNetwork, VisionSize

    w = size.width
    vision = VisionSize(w(1152), size.count(27), w(4304), 16, 14, 224)
    language, expert = (
        GemmaSize(w(width), size.count(18, 2), w(mlp), 8, 1, w(256))
        for width, mlp in ((2048, 16384), (1024, 4096))
    )
    sizes = PiArchitecture(pi05, vision, language, expert, size.count(257_152), 32, 32, (4e-3, 4.0))
    with empty():
        weights = PiNetwork(sizes).state_dict()
    _write_zeros(folder, {published_name(name): tensor for name, tensor in weights.items()})
    _write_tokenizer(folder)
    write_json(folder / "config.json", {"action_horizon": 10 if pi05 else 50})
    target = f"vla.families.pi.policy.{'Pi05Config' if pi05 else 'Pi0Config'}"
    return {"_target_": target, "source": str(folder), "chunk": 5}


def _openvla(folder: Path, size: Size, *, oft: bool) -> Data:
    from vla.families.openvla.layout import CONFIG, PROCESSOR, read_architecture
    from vla.families.openvla.model import Prismatic
    from vla.families.openvla.vision import DINOV2, SIGLIP

    w = size.width
    towers = [
        replace(own, width=w(own.width), hidden=w(own.hidden), depth=size.count(own.depth, 2))
        for own in (DINOV2, SIGLIP)
    ]
    text = {"hidden_size": w(4096), "intermediate_size": w(11008), "num_attention_heads": w(32)}
    text |= {"num_hidden_layers": size.count(32), "vocab_size": size.count(32064, 512)}
    config = {
        "model_type": "openvla",
        "vision_backbone_id": "dinosiglip-vit-so-224px",
        "llm_backbone_id": "llama2-7b-pure",
        "image_resize_strategy": "resize-naive",
        "text_config": text,
        "tower_sizes": [asdict(tower) for tower in towers],
    }
    write_json(folder / CONFIG, config)
    write_json(folder / PROCESSOR, dict.fromkeys(("means", "stds"), [[0.5] * 3] * 2))
    with empty():
        weights = Prismatic(read_architecture(folder)).state_dict()
    _write_zeros(folder, weights)
    _write_tokenizer(folder)
    return {
        "_target_": f"vla.families.openvla.{'oft.OFTConfig' if oft else 'policy.OpenVLAConfig'}",
        "source": str(folder),
        "chunk": 8 if oft else 1,
        "images": {"jpeg": False, "resize": "bicubic", "center_crop": False},  # As in RLinf.
        "tuning": {"mode": "lora", "gradient_checkpointing": True},
    }


def _smolvla(folder: Path, size: Size) -> Data:
    from transformers import SmolVLMConfig

    from vla.families.smolvla.network import SmolVLANetwork
    from vla.families.smolvla.settings import read_settings

    w, vlm = size.width, folder / "vlm"
    text = {"model_type": "llama", "hidden_size": w(960), "intermediate_size": w(2560)}
    text |= {"num_attention_heads": 15, "num_key_value_heads": 5, "head_dim": w(64)}
    text |= {"num_hidden_layers": size.count(16, 2), "vocab_size": size.count(49280)}
    vision = {
        "hidden_size": w(768),
        "intermediate_size": w(3072),
        "num_attention_heads": w(96) // 8,
    }
    vision |= {"num_hidden_layers": size.count(12), "image_size": 512, "patch_size": 16}
    config: Data = {"model_type": "smolvlm", "scale_factor": 4, "pad_token_id": None}
    write_json(
        vlm / "config.json", config := config | {"text_config": text, "vision_config": vision}
    )
    _write_tokenizer(vlm)
    camera = {"type": "VISUAL", "shape": [3, 256, 256]}
    inputs = {f"observation.images.{name}": camera for name in ("front", "wrist")}
    settings = {
        "type": "smolvla",
        "vlm_model_name": str(vlm),
        "input_features": inputs | {"observation.state": {"type": "STATE", "shape": [8]}},
        "output_features": {"action": {"type": "ACTION", "shape": [7]}},
        "normalization_mapping": {"VISUAL": "IDENTITY", "STATE": "MEAN_STD", "ACTION": "MEAN_STD"},
    }
    write_json(folder / "config.json", settings)
    with empty():
        network = SmolVLANetwork(read_settings(folder), SmolVLMConfig.from_dict(config), Tuning())
    _write_zeros(folder, network.state_dict(prefix="model."))
    target = "vla.families.smolvla.config.SmolVLAConfig"
    return {"_target_": target, "source": str(folder), "chunk": 10}


def _groot(folder: Path, size: Size) -> Data:
    from vla.families.groot.network import GrootNetwork, read_vlm
    from vla.families.groot.settings import MODEL_TYPE, read_architecture

    w, vlm, depth = size.width, folder / "vlm", size.count(24, 3)
    rotary = {"mrope_interleaved": True, "mrope_section": [24, 20, 20], "rope_type": "default"}
    text: Data = {"hidden_size": w(2048), "intermediate_size": w(6144), "rope_scaling": rotary}
    text |= {"num_attention_heads": w(16), "num_key_value_heads": w(8), "head_dim": 128}
    text |= {"num_hidden_layers": size.count(16), "vocab_size": size.count(151_936)}
    vision: Data = {"hidden_size": w(1024), "intermediate_size": w(4096), "num_heads": w(16)}
    vision |= {"depth": depth, "out_hidden_size": w(2048), "patch_size": 16}
    vision["deepstack_visual_indexes"] = [depth * quarters // 4 - 1 for quarters in (1, 2, 3)]
    if depth < 4 or text["num_hidden_layers"] < 3:
        vision["deepstack_visual_indexes"] = [0]
    ids = {"image_token_id": _MARKS.index("<image>"), "vision_start_token_id": _MARKS.index("<|>")}
    config = {"model_type": "qwen3_vl", "text_config": text, "vision_config": vision}
    write_json(vlm / "config.json", config | ids)
    pixels = {"size": {"shortest_edge": 256**2, "longest_edge": 4096**2}, "patch_size": 16}
    write_json(vlm / "preprocessor_config.json", pixels)
    _write_tokenizer(vlm)
    stack = {"num_attention_heads": w(32), "positional_embeddings": None}
    dit = {"num_layers": size.count(32, 2), "interleave_self_attention": True}
    settings = {
        "model_type": MODEL_TYPE,
        "model_name": str(vlm),
        "backbone_embedding_dim": w(2048),
        "hidden_size": w(1024),
        "diffusion_model_cfg": stack | dit | {"attention_head_dim": 48},
        "vl_self_attention_cfg": stack | {"num_layers": size.count(4), "attention_head_dim": 64},
    }
    write_json(folder / "config.json", settings)
    with empty():
        weights = GrootNetwork(read_architecture(folder), read_vlm(vlm), Tuning()).state_dict()
    of_all = {k: t.expand(32, *t.shape) for k, t in weights.items() if k.endswith((".W", ".b"))}
    _write_zeros(folder, weights | of_all)
    return {"_target_": "vla.families.groot.config.GrootConfig", "source": str(folder), "chunk": 8}


def _act(folder: Path, size: Size) -> Data:
    model = {"dim_model": size.width(512), "dim_feedforward": size.width(3200)}
    return _new("act.ACTConfig", model) | {"chunk": 10}


def _diffusion(folder: Path, size: Size) -> Data:
    model = {"down_dims": [size.width(width) for width in (512, 1024, 2048)]}
    return _new("diffusion.DiffusionPolicyConfig", model) | {"scheduler": "DDIM", "steps": 10}


def _new(name: str, model: Data) -> Data:
    """It has no checkpoint, and so begins with random weights of its own. Its depth is fixed."""
    own = {"model": model, "image_model": None, "chunk": 8, "tuning": {"mode": "full"}}
    return {"_target_": f"vla.families.visuomotor.{name}", **own}


WRITERS: dict[str, Callable[[Path, Size], Data]] = {
    "pi0": lambda folder, size: _pi(folder, size, pi05=False),
    "pi05": lambda folder, size: _pi(folder, size, pi05=True),
    "openvla": lambda folder, size: _openvla(folder, size, oft=False),
    "oft": lambda folder, size: _openvla(folder, size, oft=True),
    "smolvla": _smolvla,
    "groot": _groot,
    "act": _act,
    "diffusion": _diffusion,
}
"""Each fills a folder, and gives the `policy` settings that load it."""


def write_resnet(folder: Path) -> str:
    """An `image_model`, which ACT and Diffusion Policy need if they are to freeze it."""
    from vla.families.visuomotor.resnet import FixedBatchNorm, ResNet

    _write_zeros(folder, ResNet("resnet18", FixedBatchNorm).state_dict())
    return str(folder)


@torch.no_grad()
def randomize(policy: nn.Module) -> None:
    """Fill each weight that is zeros, so that activations keep their scale. LoRA stays as new."""
    block = torch.randn(_BLOCK, generator=torch.Generator().manual_seed(0))
    block = block.to(next(policy.parameters()).device)
    for name, weight in policy.state_dict().items():
        if "lora_" in name or not weight.is_floating_point() or weight.flatten()[:64].any():
            continue
        if weight.ndim > 1:
            scaled = (block[: weight.numel()] * weight[0].numel() ** -0.5).to(weight.dtype)
            for part in weight.view(-1).split(_BLOCK):
                part.copy_(scaled[: len(part)])
        elif name.endswith(("weight", "scale_factor", "running_var")):
            owner = type(policy.get_submodule(name.rpartition(".")[0]))
            weight.fill_(not owner.__module__.endswith("gemma"))  # Gemma's norms add 1 themselves.


def _write_zeros(folder: Path, weights: Mapping[str, Tensor]) -> None:
    """A safetensors file of bfloat16 zeros in those shapes."""
    header, end = {}, 0
    for name, tensor in weights.items():
        offsets = [end, end := end + 2 * tensor.numel()]
        header[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": offsets}
    text = json.dumps(header).encode()
    text = text.ljust(8 * math.ceil(len(text) / 8))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / SINGLE).open("wb") as file:
        file.truncate(file.write(struct.pack("<Q", len(text)) + text) + end)


def _write_tokenizer(folder: Path) -> None:
    """A token for each word, mark and digit, about as many as the published ones make."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = [*_MARKS, *"0123456789", "red", "green", "blue", "yellow", "white", "cube", "plate"]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    steps = [pre_tokenizers.Whitespace(), pre_tokenizers.Digits(individual_digits=True)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.add_special_tokens(list(_MARKS))
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}
    write_json(folder / "tokenizer_config.json", settings | {"chat_template": _CHAT})
