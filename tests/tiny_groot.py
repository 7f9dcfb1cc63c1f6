"""A tiny GR00T N1.7 with random weights, in NVIDIA's layout, and the Qwen3-VL that it names."""

import json

import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import Qwen2Tokenizer

from vla.families.groot.network import GrootNetwork, read_vlm
from vla.families.groot.settings import read_architecture
from vla.pretrained.tuning import Tuning
from vla.pretrained.weights import empty, write_weights

HORIZON, TRAINED = 8, 6
"""The actions that the model denoises, and those that its embodiments were trained for."""
TWO_ARMS = {"left_arm": 3, "left_gripper": 1, "right_arm": 3, "right_gripper": 1}
LIBERO = {"position": 3, "rotation": 3, "gripper": 1}
_MARKS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>", "<|im_start|>"]
_TEMPLATE = (
    "<|im_start|>user\n{% for part in messages[0].content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}<|endoftext|>\n"
)


def save(folder, architecture=None, **processor):
    """It has statistics for "two_arms", which are relative, and for "libero_sim"."""
    folder.mkdir(parents=True, exist_ok=True)
    stack = {"num_attention_heads": 2, "positional_embeddings": None, "dropout": 0.2}
    dit = {"num_layers": 4, "attention_head_dim": 8, "output_dim": 12}
    config = {
        "model_type": "Gr00tN1d7",
        "model_name": str(save_vlm(folder / "vlm")),
        "dtype": "float32",
        "select_layer": 3,
        "backbone_embedding_dim": 24,
        "hidden_size": 12,
        "input_embedding_dim": 16,
        "action_horizon": HORIZON,
        "num_inference_timesteps": 3,
        "diffusion_model_cfg": stack | dit | {"interleave_self_attention": True},
        "vl_self_attention_cfg": stack | {"num_layers": 1, "attention_head_dim": 12},
    }
    _write(folder / "config.json", config | (architecture or {}))
    _save_weights(folder)
    relative = {"left_arm": None, "right_arm": "right_joints"}
    state = {"right_joints": 3, "left_arm": 3, "grippers": 2}
    embodiments = {
        "two_arms": _embodiment(["wrist", "front"], state, TWO_ARMS, relative),
        "libero_sim": _embodiment(["image", "wrist_image"], LIBERO, LIBERO, {}),
    }
    options = {
        "modality_configs": {tag: own[0] for tag, own in embodiments.items()},
        "max_action_horizon": HORIZON,
        "use_percentiles": True,
        "use_relative_action": True,
        "image_target_size": [32, 32],
        "image_crop_size": [29, 29],
    }
    _write(folder / "processor_config.json", {"processor_kwargs": options | processor})
    _write(folder / "statistics.json", {tag: own[1] for tag, own in embodiments.items()})
    _write(folder / "embodiment_id.json", {"two_arms": 24, "libero_sim": 2, "new_embodiment": 10})
    return folder


def statistics(size, shift=0.0, steps=None):
    """For each of `steps`, if given. Those of a first dimension of three have an empty range."""
    centre = shift + 0.1 * torch.arange(size)
    spread = (0.3 + 0.1 * torch.arange(size)) * (
        (torch.arange(size) > 0) | (size != 3) | bool(steps)
    )
    spread = spread * torch.linspace(0.5, 1, steps)[:, None] if steps else spread
    places = {"min": -3, "q01": -2, "mean": 0.1, "q99": 2.1, "max": 2.5}
    rows = {name: centre + place * spread for name, place in places.items()} | {"std": spread}
    return {name: row.tolist() for name, row in rows.items()}


def _embodiment(cameras, state, action, relative):
    configs = [
        {"rep": "RELATIVE" if key in relative else "ABSOLUTE", "type": "NON_EEF"}
        | {"format": "DEFAULT", "state_key": relative.get(key)}
        for key in action
    ]
    modalities = {
        "video": {"modality_keys": cameras, "delta_indices": [0]},
        "state": {"modality_keys": list(state), "delta_indices": [0]},
        "action": {"modality_keys": list(action), "delta_indices": list(range(TRAINED))}
        | {"action_configs": configs},
    }
    return modalities, {
        "state": {key: statistics(n, 0.1 * i) for i, (key, n) in enumerate(state.items())},
        "action": {key: statistics(n, 0.2 * i) for i, (key, n) in enumerate(action.items())},
        "relative_action": {key: statistics(action[key], steps=TRAINED) for key in relative},
    }


def save_vlm(folder):
    letters = {letter: i for i, letter in enumerate(sorted(ByteLevel.alphabet()))}
    pairs = [("t", "h"), ("th", "e"), ("Ġ", "the"), ("c", "u"), ("b", "e"), ("cu", "be")]
    letters |= {first + second: 256 + i for i, (first, second) in enumerate(pairs)}
    tokenizer = Qwen2Tokenizer(vocab=letters, merges=pairs, additional_special_tokens=_MARKS)
    tokenizer.chat_template = _TEMPLATE
    tokenizer.save_pretrained(folder)
    names = ("vision_start", "vision_end", "image", "video")
    ids = zip(names, tokenizer.convert_tokens_to_ids(_MARKS), strict=False)
    rotary = {"mrope_interleaved": True, "mrope_section": [4, 2, 2], "rope_type": "default"}
    text = {"hidden_size": 24, "intermediate_size": 32, "num_hidden_layers": 4, "vocab_size": 300}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    vision = {"hidden_size": 16, "intermediate_size": 24, "depth": 3, "num_heads": 2}
    vision |= {"out_hidden_size": 24, "patch_size": 4, "num_position_embeddings": 25}
    config = {
        "model_type": "qwen3_vl",
        "tie_word_embeddings": True,
        "text_config": text | {"rope_scaling": rotary, "rope_theta": 100},
        "vision_config": vision | {"deepstack_visual_indexes": [0, 1]},
    }
    _write(folder / "config.json", config | {f"{name}_token_id": number for name, number in ids})
    images = {"size": {"shortest_edge": 16 * 16, "longest_edge": 48 * 48}, "patch_size": 4}
    images |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "merge_size": 2}
    for name in ("preprocessor_config.json", "video_preprocessor_config.json"):
        _write(folder / name, images)
    return folder


def _save_weights(folder):
    """So large that attention is far from even, and every input counts."""
    with empty():
        network = GrootNetwork(read_architecture(folder), read_vlm(folder / "vlm"), Tuning())
    generator, weights = torch.Generator().manual_seed(0), {}
    text = "backbone.model.model.language_model."
    for name, weight in (network.state_dict() | {f"{text}norm.weight": torch.ones(24)}).items():
        each = name.endswith((".W", ".b"))
        fan_in = 25 if weight.ndim == 1 else min(len(weight), 48) if each else weight[0].numel()
        drawn = torch.randn(*[32] * each, *weight.shape, generator=generator) * fan_in**-0.5
        weights[name] = drawn + (weight.ndim == 1 and name.endswith("weight"))
    weights["action_head.action_decoder.layer2.W"] *= 0.5
    weights["backbone.model.lm_head.weight"] = weights[f"{text}embed_tokens.weight"]
    write_weights(folder, weights, shard_bytes=sum(t.nbytes for t in weights.values()) * 0.7)


def _write(file, data):
    file.write_text(json.dumps(data))
