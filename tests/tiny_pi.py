"""Small π0 and π0.5 checkpoints. Each weight comes from its name, so any upstream can have it."""

import json
import string
import zlib
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import save_file

from tests.demonstrated import shown
from vla.families.pi.policy import Pi0Config, Pi05Config
from vla.observation import Observation
from vla.spec import ActionSpec, Camera, Spec, StateField

CONFIGS = {"pi0": Pi0Config, "pi05": Pi05Config}
ARM = Spec(
    (Camera("front", 48, 64), Camera("wrist", 300, 260)),
    (StateField("joint_positions", 7, "rad"), StateField("gripper_width", 1, "m")),
    ActionSpec(
        (*(f"joint{i}" for i in range(6)), "gripper"),
        ("rad",) * 7,
        (-50.0,) * 7,  # So wide that no difference is cut away.
        (50.0,) * 7,
        "joint",
        False,
        "base",
        "high_opens",
    ),
    10.0,
)
SQUARE = replace(ARM, cameras=(Camera("front", 224, 224), Camera("wrist", 224, 224)))
INSTRUCTIONS = ["pick up the red cube", " put_the cube\non the plate, please ", "go\n"]
HORIZON = 6
TINY = {"vision": (32, 2, 40, 56), "language": (48, 2, 56), "expert": (32, 2, 40), "head": 8}
FULL = {
    "vision": (1152, 27, 4304, 14),
    "language": (2048, 18, 16384),
    "expert": (1024, 18, 4096),
    "head": 256,
}
"""Width, depth, the MLP's width, and the patches' side."""
VOCABULARY = 128
LETTERS = [*string.ascii_letters, *string.digits, *"▁\n,:;-_<>"]
ROOT = "paligemma_with_expert."


def shapes(family, sizes=TINY, vocabulary=VOCABULARY):
    """Of what openpi saves."""
    found, head = {}, sizes["head"]

    def linear(name, rows, *columns):
        found.update({f"{name}.weight": (rows, *columns), f"{name}.bias": (rows,)})

    width, depth, mlp, patch = sizes["vision"]
    tower = f"{ROOT}paligemma.model.vision_tower.vision_model"
    linear(f"{tower}.embeddings.patch_embedding", width, 3, patch, patch)
    found[f"{tower}.embeddings.position_embedding.weight"] = ((224 // patch) ** 2, width)
    linear(f"{tower}.post_layernorm", width)
    for layer in (f"{tower}.encoder.layers.{i}" for i in range(depth)):
        for part in ("q", "k", "v", "out"):
            linear(f"{layer}.self_attn.{part}_proj", width, width)
        linear(f"{layer}.layer_norm1", width)
        linear(f"{layer}.layer_norm2", width)
        linear(f"{layer}.mlp.fc1", mlp, width)
        linear(f"{layer}.mlp.fc2", width, mlp)
    linear(f"{ROOT}paligemma.model.multi_modal_projector.linear", sizes["language"][0], width)
    for owner, model, (width, depth, mlp) in (
        ("paligemma", "model.language_model", sizes["language"]),
        ("gemma_expert", "model", sizes["expert"]),
    ):
        found[f"{ROOT}{owner}.lm_head.weight"] = (vocabulary, width)
        norms = [f"{ROOT}{owner}.{model}.norm"]
        for layer in (f"{ROOT}{owner}.{model}.layers.{i}" for i in range(depth)):
            norms += [f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
            for part, shape in {
                "self_attn.q": (8 * head, width),
                "self_attn.k": (head, width),
                "self_attn.v": (head, width),
                "self_attn.o": (width, 8 * head),
                "mlp.gate": (mlp, width),
                "mlp.up": (mlp, width),
                "mlp.down": (width, mlp),
            }.items():
                found[f"{layer}.{part}_proj.weight"] = shape
        for norm in norms:
            if (family, owner) == ("pi05", "gemma_expert"):
                linear(f"{norm}.dense", 3 * width, width)
            else:
                found[f"{norm}.weight"] = (width,)
    linear("action_in_proj", width, 32)
    linear("action_out_proj", 32, width)
    if family == "pi05":
        linear("time_mlp_in", width, width)
        linear("time_mlp_out", width, width)
    else:
        linear("state_proj", width, 32)
        linear("action_time_mlp_in", width, 2 * width)
        linear("action_time_mlp_out", width, width)
    return found


def random(name, *shape):
    """From the generator whose numbers NumPy promises never to change."""
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return torch.from_numpy(values).float()


def weights(family):
    """Large enough that every part tells on the actions."""
    made = {}
    for name, shape in shapes(family).items():
        scale = np.prod(shape[1:]) ** -0.5 if shape[1:] else 0.3
        made[name] = random(name, *shape) * float(scale)
        if "vision_tower" in name and "norm" in name and name.endswith("weight"):
            made[name] += 1
        if name.endswith("dense.bias"):
            made[name][-shape[0] // 3 :] += 1  # The gates are open.
    return made


def statistics(kind, size):
    mean, std = 0.2 * random(f"{kind} mean", size), 0.6 + 0.1 * random(f"{kind} std", size)
    rows = {"mean": mean, "std": std, "q01": mean - 2 * std, "q99": mean + 2.5 * std}
    return {name: row.tolist() for name, row in rows.items()}


STATISTICS = {"state": statistics("state", 8), "actions": statistics("actions", 7)}


def observation(spec=ARM):
    images = {
        c.name: (128 + 80 * random(c.name, 3, c.height, c.width, 3)).clamp(0, 255).byte()
        for c in spec.cameras
    }
    return Observation(images, random("state", 3, spec.state_size), INSTRUCTIONS)


NOISE = random("noise", 3, HORIZON, 32)


@torch.no_grad()
def actions(policy, seen=None):
    """Without exploring, from NOISE."""
    noise = torch.zeros(3, *policy.noise_shape)
    noise[:, 0] = NOISE
    encoded = policy.encode(seen or observation(policy.spec))
    return policy.sample(encoded, noise, explore=False).actions


def build(family, folder, spec=ARM, **settings):
    return CONFIGS[family](source=str(folder), **{"max_tokens": 100} | settings).build(spec).eval()


def train(policy):
    """A few steps of imitation, which move all that may learn."""
    optimizer = torch.optim.Adam(policy.trainable().values(), 3e-3)
    seen, target = observation(policy.spec), random("target", 3, HORIZON, policy.spec.action_size)
    before = actions(policy)
    for _ in range(2):
        optimizer.zero_grad()
        policy.imitation_loss(policy.encode(seen), target).mean().backward()
        optimizer.step()
    assert (actions(policy) - before).abs().max() > 0.01
    return policy


def export(policy, folder):
    folder.mkdir()
    policy.export(folder)
    return folder


def tokenizer():
    """One token a letter, but for a few merges."""
    from transformers import GemmaTokenizer

    merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("▁", "-")]
    words = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *LETTERS, *map("".join, merges)]
    words += [f"<unused{i}>" for i in range(VOCABULARY - len(words))]
    return GemmaTokenizer({word: i for i, word in enumerate(words)}, merges)


def save_sentencepiece(file):
    """One token a letter."""
    from sentencepiece import SentencePieceTrainer

    with file.open("wb") as writer:
        SentencePieceTrainer.train(
            sentence_iterator=iter(["."]),
            model_writer=writer,
            model_type="char",
            user_defined_symbols=LETTERS,
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            **{f"{name}_id": i for i, name in enumerate(["pad", "eos", "bos", "unk"])},
            minloglevel=2,
        )


def save_openpi(family, folder):
    """As its converter leaves a checkpoint, with the tokenizer from its cache put beside."""
    (assets := folder / "assets" / "physical-intelligence" / "libero").mkdir(parents=True)
    (assets / "norm_stats.json").write_text(json.dumps({"norm_stats": STATISTICS}))
    (folder / "config.json").write_text(json.dumps({"action_dim": 32, "action_horizon": HORIZON}))
    save_file(weights(family), folder / "model.safetensors")
    save_sentencepiece(folder / "paligemma_tokenizer.model")
    return folder


def episodes(spec=ARM):
    done = 0.1 + 0.5 * random("done", 40, spec.action_size)
    return shown([done.numpy()], [random("s", 41, spec.state_size).numpy()])


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def assert_near(ours, theirs):
    torch.testing.assert_close(ours, torch.as_tensor(theirs).float(), rtol=0, atol=1e-4)
