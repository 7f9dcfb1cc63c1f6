"""A tiny SmolVLA, and what LeRobot needs to make one."""

import json
import shutil

from safetensors.torch import load_file, save_file
from transformers import SmolVLMConfig

from vla.families.lerobot.layout import locate_settings
from vla.families.smolvla.network import SmolVLANetwork
from vla.families.smolvla.settings import SmolVLASettings, read_settings
from vla.pretrained.tuning import Tuning

TINY = {
    "chunk_size": 6,
    "n_action_steps": 4,
    "num_steps": 3,
    "num_vlm_layers": 4,
    "resize_imgs_with_padding": (32, 32),
    "tokenizer_max_length": 64,
}


def tiny_vlm(folder, whole_vocabulary):
    """The real SmolVLM's files, with its mix of dtypes, but narrow, shallow and with few words."""
    real = locate_settings(SmolVLASettings.vlm_model_name)
    folder.mkdir()
    for name in ("", "tokenizer_", "preprocessor_", "processor_"):
        shutil.copyfile(real / f"{name}config.json", folder / f"{name}config.json")
    tokenizer = json.loads((real / "tokenizer.json").read_text())
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4}
    text = sizes | {"num_hidden_layers": 5, "num_key_value_heads": 2, "head_dim": 8}
    vision = sizes | {"num_hidden_layers": 2, "image_size": 32, "patch_size": 4}
    if not whole_vocabulary:
        model, text["vocab_size"], tokenizer["added_tokens"] = tokenizer["model"], 1024, []
        model["vocab"] = {word: i for word, i in model["vocab"].items() if i < 1000}
        model["merges"] = model["merges"][:700]
        edit(folder / "tokenizer_config.json", lambda c: c.pop("added_tokens_decoder"))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    edit(folder / "config.json", lambda config: config["text_config"].update(text))
    edit(folder / "config.json", lambda config: config["vision_config"].update(vision))
    return folder


def save(folder):
    """A checkpoint with one camera, random weights and no statistics, made without LeRobot."""
    vlm = tiny_vlm(folder / "vlm", whole_vocabulary=False)
    inputs = {
        "observation.state": ("STATE", [2]),
        "observation.images.front": ("VISUAL", [3, 16, 16]),
    }
    config = TINY | {
        "type": "smolvla",
        "normalization_mapping": {"VISUAL": "IDENTITY", "STATE": "MEAN_STD", "ACTION": "MEAN_STD"},
        "vlm_model_name": str(vlm),
        "input_features": {key: {"type": kind, "shape": n} for key, (kind, n) in inputs.items()},
        "output_features": {"action": {"type": "ACTION", "shape": [2]}},
    }
    (folder / "config.json").write_text(json.dumps(config))
    sizes = json.loads((vlm / "config.json").read_text()) | {"pad_token_id": None}
    network = SmolVLANetwork(read_settings(folder), SmolVLMConfig.from_dict(sizes), Tuning())
    save_file(network.state_dict(prefix="model."), folder / "model.safetensors")


def edit(file, change):
    if file.suffix == ".json":
        change(data := json.loads(file.read_text()))
        file.write_text(json.dumps(data))
    else:
        change(data := {name: tensor.clone() for name, tensor in load_file(file).items()})
        save_file(data, file)
