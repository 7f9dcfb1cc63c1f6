"""Small OpenVLA checkpoints in the published layout. Each weight follows from its name."""

import json
import string
import zlib

import numpy as np
import torch
from safetensors.torch import save_file

from vla.data.episode import Episode
from vla.families.openvla.heads import Regressor
from vla.families.openvla.layout import read_architecture
from vla.families.openvla.model import Prismatic
from vla.families.openvla.vision import GeluMlp
from vla.observation import Observation
from vla.pretrained.weights import empty, write_weights
from vla.spec import ActionSpec, Camera, Spec, StateField

WIDTH, KEY = 32, "libero_spatial_no_noops"
INSTRUCTIONS = ["Pick up the RED cube", "put the blue cube on the white plate, s'il te plaît"]
PUBLISHED = {
    "architectures": ["OpenVLAForActionPrediction"],
    "image_resize_strategy": "resize-naive",
    "image_sizes": [224, 224],
    "llm_backbone_id": "llama2-7b-pure",
    "model_type": "openvla",
    "n_action_bins": 256,
    "pad_to_multiple_of": 64,
    "pad_token_id": 32000,
    "text_config": {
        "model_type": "llama",
        "pad_token_id": 32000,
        "torch_dtype": "bfloat16",
        "vocab_size": 32064,
    },
    "torch_dtype": "bfloat16",
    "use_fused_vision_backbone": True,
    "vision_backbone_id": "dinosiglip-vit-so-224px",
}
"""The config of a full-size model."""


def robot(size=7, state=8, cameras=("agentview", "wrist"), frame=(256, 256), joints=False):
    """LIBERO's, whose gripper shuts at 1; or with `joints`, one like ALOHA."""
    action = ActionSpec(
        names=tuple(f"a{i}" for i in range(size)),
        units=("1",) * size,
        low=(-4.0,) * (size - 1) + (-4.0 if joints else -1.0,),
        high=(4.0,) * (size - 1) + (4.0 if joints else 1.0,),
        space="joint" if joints else "end_effector",
        relative=not joints,
        frame="base",
        gripper="high_closes",
    )
    cameras = tuple(Camera(name, *frame) for name in cameras)
    return Spec(cameras, (StateField("proprio", state, "1"),), action, 20.0)


def normal(name, *shape):
    """NumPy promises that RandomState's numbers never change."""
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)


def seeded(name, shape):
    """Large enough that every part of the model shows in its actions."""
    values = torch.from_numpy(normal(name, *shape)).float()
    if "norm" in name or name.endswith(("scale_factor", "ffn.0.weight")):
        return 0.2 * values + (not name.endswith("bias"))
    if name.endswith("lm_head.weight"):  # As in a trained model, no word outbids the actions.
        values[31744:32000] *= 20
        return values / 10 / shape[1] ** 0.5
    if name.endswith("weight") and "embed_tokens" not in name:
        return values / values[0].numel() ** 0.5 * (3 if "q_proj" in name else 1)
    return 0.3 * values


def filled(module, prefix=""):
    return {name: seeded(name, t.shape) for name, t in module.state_dict(prefix=prefix).items()}


def observation(spec):
    """Two scenes of coloured blocks with some grain, and states of which some are out of range."""
    images = {}
    for camera in spec.cameras:
        height, width = camera.height, camera.width
        blocks = normal(camera.name, 2, 5, 7, 3)[:, np.arange(height) * 5 // height]
        scene = 60 * blocks[:, :, np.arange(width) * 7 // width] + 128
        scene += 20 * normal("grain", 2, height, width, 3)
        images[camera.name] = torch.from_numpy(scene.clip(0, 255).astype(np.uint8))
    state = torch.from_numpy(0.5 * normal("state", 2, spec.state_size)).float()
    return Observation(images, state, INSTRUCTIONS)


def statistics(name, size=7, state=8, joints=False):
    def spans(part, count):
        low, high = (0.3 + 0.2 * abs(normal(name + part + end, count)) for end in "lh")
        rows = {"min": -1.5 * low, "max": 1.5 * high, "q01": -low, "q99": high}
        rows |= {"mean": (high - low) / 2, "std": (high + low) / 4}
        return {key: row.tolist() for key, row in rows.items()}

    action = spans("action", size) | {"mask": [True] * (size - 1) + [joints]}
    return {name: {"action": action, "proprio": spans("proprio", state), "num_trajectories": 9}}


def tokenizer():
    """Llama 2's in form, and in the places of its special tokens, with a few words of its own."""
    space, merges = "\N{LOWER ONE EIGHTH BLOCK}", [("t", "h"), ("th", "e"), ("u", "t")]
    merges += [(space, "the"), *((space, letter) for letter in "abcprsw")]
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += [*string.ascii_letters, *":?,", *(a + b for a, b in merges)]
    pieces += [space if i == 29871 else f"[{i}]" for i in range(len(pieces), 32000)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    special = {0: "<unk>", 1: "<s>", 2: "</s>", 32000: "<PAD>"}
    steps = [
        {"type": "Prepend", "prepend": space},
        {"type": "Replace", "pattern": {"String": " "}, "content": space},
    ]
    return {
        "added_tokens": [
            {"id": i, "content": text, "special": True} | flags for i, text in special.items()
        ],
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "model": {
            "type": "BPE",
            "byte_fallback": True,
            "vocab": {piece: i for i, piece in enumerate(pieces)},
            "merges": [" ".join(pair) for pair in merges],
        },
    }


def write_settings(folder, config):
    half = [0.5] * 3
    means, stds = [[0.485, 0.456, 0.406], half], [[0.229, 0.224, 0.225], half]
    rounded = torch.tensor([means, stds]).bfloat16().transpose(0, 1).tolist()
    processor = {
        "means": means,
        "stds": stds,
        "tvf_normalize_params": [{"mean": mean, "std": std} for mean, std in rounded],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))


def write(folder, *, l1=False, pixels=224, size=7, state=8, joints=False):
    """A fine-tuned checkpoint in two shards. With `l1`, it has OFT's head and state projector."""
    towers = [
        {"width": 16, "depth": 3, "hidden": 64, "heads": 2, "patch": pixels // 4},
        {"width": 24, "depth": 4, "hidden": 89, "heads": 3, "patch": pixels // 4},
    ]
    text = {"hidden_size": WIDTH, "intermediate_size": 48, "num_hidden_layers": 2}
    config = PUBLISHED | {
        "image_sizes": [pixels] * 2,
        "norm_stats": statistics("bridge_orig") | statistics("viola"),
        "text_config": PUBLISHED["text_config"] | text | {"num_attention_heads": 4},
        "tower_sizes": towers,
    }
    write_settings(folder, config)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer()))
    (folder / "dataset_statistics.json").write_text(
        json.dumps(statistics(KEY, size, state, joints))
    )
    with empty():
        model = Prismatic(read_architecture(folder))
    write_weights(folder, {k: t.bfloat16() for k, t in filled(model).items()}, shard_bytes=3e6)
    if l1:
        parts = {
            "action_head": filled(Regressor(WIDTH, size), "module.model."),
            "proprio_projector": filled(GeluMlp(state, WIDTH, WIDTH), "module."),
        }
        for part, weights in parts.items():
            weights = {name: tensor.bfloat16() for name, tensor in weights.items()}
            torch.save(weights, folder / f"{part}--150000_checkpoint.pt")
    return folder


def write_adapter(folder):
    """As peft saves one. It has a convolution and the output layer among its targets."""
    shapes = {
        "language_model.model.layers.0.self_attn.v_proj": ((4, WIDTH), (WIDTH, 4)),
        "language_model.lm_head": ((4, WIDTH), (32064, 4)),
        "vision_backbone.featurizer.patch_embed.proj": ((4, 3, 56, 56), (16, 4, 1, 1)),
    }
    weights = {
        f"base_model.model.{layer}.lora_{side}.weight": 0.3 * seeded(f"{layer}{side}weight", shape)
        for layer, pair in shapes.items()
        for side, shape in zip("AB", pair, strict=True)
    }
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": list(shapes)}
    folder.mkdir(parents=True)
    (folder / "adapter_config.json").write_text(json.dumps(config))
    save_file(weights, folder / "adapter_model.safetensors")
    return folder


def as_if_trained(policy):
    """Fresh statistics, and a change to all that can learn, which are the same on every machine."""
    spec, none = policy.spec, np.zeros(0, np.int64)
    actions = (0.3 * normal("actions", 200, spec.action_size)).astype(np.float32)
    actions[:, -1] = np.sign(actions[:, -1])
    states = normal("states", 201, spec.state_size).astype(np.float32)
    policy.fit_demonstrations([Episode("go", actions, states, {}, none, np.zeros(200, np.uint8))])
    rows = {name: p for name, p in policy.named_parameters() if name == "head.rows"}
    for name, parameter in (policy.trainable() | rows).items():
        change = torch.from_numpy(normal(name, *parameter.shape)).float()
        parameter.data = 0.05 * change + (0 if "lora_" in name else parameter.data)
    return policy
