"""The weights' names. The layouts hold the same tensors, under several spellings of openpi's."""

import math
import re
from collections.abc import Mapping

from torch import Tensor

from vla.errors import HoneError
from vla.families.pi.gemma import GemmaSize
from vla.families.pi.layout import PiSettings
from vla.families.pi.network import PiArchitecture, PiNetwork, VisionSize
from vla.pretrained.weights import empty, load_into, require_fit

_ROOT = "paligemma_with_expert."
_VLM, _EXPERT = f"{_ROOT}paligemma.model.", f"{_ROOT}gemma_expert.model."
_VISION, _LANGUAGE = f"{_VLM}vision_tower.vision_model.", f"{_VLM}language_model."
_EMBEDDING = f"{_LANGUAGE}embed_tokens.weight"
_TIED = f"{_ROOT}paligemma.lm_head.weight"
"""The same tensor as the embedding, and in most files the only one of the two that is saved."""
_OWN = {
    "vlm.vision_tower.": _VISION,
    "vlm.projector.": f"{_VLM}multi_modal_projector.linear.",
    "vlm.embed_tokens.": f"{_LANGUAGE}embed_tokens.",
    "vlm.language_model.": _LANGUAGE,
    "expert.model.": _EXPERT,
    "expert.": "",
}
_SPELLINGS = (
    (r"^(model\.|embed_action_time\.)", ""),
    (r"^vlm\.", _VLM),
    (r"^dit\.", _EXPERT),
    (r"\.language_model\.model\.", ".language_model."),
    (r"\.vision_tower\.(?!vision_model\.)", ".vision_tower.vision_model."),
)
_UNUSED = (f"{_ROOT}gemma_expert.lm_head.weight", f"{_EXPERT}embed_tokens.weight")
"""The expert reads and writes no words."""
_TRAINERS = ("value_head.", "noise_head.")
"""RLinf saves its value head and its exploration noise with the policy."""


def load(stored: Mapping[str, Tensor], architecture: PiArchitecture, source: object) -> PiNetwork:
    weights = _needed(stored)
    with empty():
        network = PiNetwork(architecture)
    expected = network.state_dict()
    require_fit(
        {published_name(name): tensor for name, tensor in expected.items()}, weights, source
    )
    load_into(network, {name: weights[published_name(name)] for name in expected}, source)
    return network


def updated(stored: Mapping[str, Tensor], changed: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`stored` under the names that it has, with the `changed` weights of a Network put in."""
    new = {published_name(name): tensor for name, tensor in changed.items()}
    if _EMBEDDING in new:
        new[_TIED] = new[_EMBEDDING]
    return {
        name: new.get(_respelled(name), tensor)
        for name, tensor in stored.items()
        if not name.startswith(_TRAINERS)
    }


def measure(stored: Mapping[str, Tensor], settings: PiSettings, source: object) -> PiArchitecture:
    """From the weights' shapes, since the checkpoints of openpi's trainer say nothing of sizes."""
    weights = _needed(stored)

    def shape(name: str, axes: int = 2) -> tuple[int, ...]:
        if name not in weights or weights[name].ndim != axes or not weights[name].numel():
            raise HoneError(
                f"{source} lacks the weight {name}, or has it in another shape. Check that it is "
                "a whole PyTorch checkpoint of π0 or π0.5, from openpi, LeRobot or transformers."
            )
        return tuple(weights[name].shape)

    def depth(*prefixes: str) -> int:
        pattern = rf"(?:{'|'.join(map(re.escape, prefixes))})layers\.(\d+)\."
        return len({found[1] for name in weights if (found := re.match(pattern, name))})

    def divided(width: int, heads: int) -> int:
        if width % heads:
            raise HoneError(
                f"The config of {source} has {heads} heads, which do not fit. Restore it."
            )
        return width // heads

    def gemma(prefix: str) -> GemmaSize:
        mlp, width = shape(f"{prefix}layers.0.mlp.up_proj.weight")
        queries = shape(f"{prefix}layers.0.self_attn.q_proj.weight")[0]
        keys = shape(f"{_LANGUAGE}layers.0.self_attn.k_proj.weight")[0]
        size = divided(keys, settings.kv_heads)
        layers = depth(_LANGUAGE, _EXPERT)
        return GemmaSize(width, layers, mlp, queries // size, settings.kv_heads, size)

    action_width = shape("action_in_proj.weight")[1]
    patch = shape(f"{_VISION}embeddings.patch_embedding.weight", 4)[-1]
    side = patch * math.isqrt(shape(f"{_VISION}embeddings.position_embedding.weight")[0])
    mlp, width = shape(f"{_VISION}encoder.layers.0.mlp.fc1.weight")
    divided(width, settings.vision_heads)
    pi05 = any(name.endswith("layernorm.dense.weight") for name in weights)
    return PiArchitecture(
        pi05,
        VisionSize(width, depth(f"{_VISION}encoder."), mlp, settings.vision_heads, patch, side),
        gemma(_LANGUAGE),
        gemma(_EXPERT),
        shape(_EMBEDDING)[0],
        action_width if pi05 else shape("state_proj.weight")[1],
        action_width,
        settings.periods,
    )


def _needed(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    weights = {
        spelled: tensor
        for name, tensor in stored.items()
        if (spelled := _respelled(name)) not in _UNUSED and not name.startswith(_TRAINERS)
    }
    if _TIED in weights:
        weights.setdefault(_EMBEDDING, weights.pop(_TIED))
    return weights


def _respelled(name: str) -> str:
    for pattern, replacement in _SPELLINGS:
        name = re.sub(pattern, replacement, name)
    return name


def published_name(name: str) -> str:
    prefix = next(prefix for prefix in _OWN if name.startswith(prefix))
    return _OWN[prefix] + name.removeprefix(prefix)
