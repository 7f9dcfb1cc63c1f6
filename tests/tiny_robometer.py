"""A tiny Robometer with random weights, in LeRobot's layout, and the Qwen3-VL that it names."""

import json

import torch
from transformers import Qwen3VLConfig

from tests import tiny_groot
from vla.critics.robometer import RobometerNetwork
from vla.pretrained.tokenizer import read_tokenizer
from vla.pretrained.weights import write_weights

_TEMPLATE = (
    "{% set seen = namespace(images=0) %}<|im_start|>user\n{% for part in messages[0].content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}{% set seen.images = seen.images + 1 %}"
    "{% if add_vision_id %}Picture {{ seen.images }}: {% endif %}"
    "<|vision_start|><|image_pad|><|vision_end|>{% endif %}{% endfor %}<|endoftext|>\n"
)


def save_vlm(folder):
    """With no weights. As Qwen's own chat template does, this one numbers images on request."""
    (tiny_groot.save_vlm(folder) / "chat_template.jinja").write_text(_TEMPLATE)
    return folder


def save(folder):
    vlm = save_vlm(folder / "vlm")
    described = json.loads((vlm / "config.json").read_text())
    described["text_config"]["vocab_size"] = len(read_tokenizer(vlm)) + 5
    config = {"type": "robometer", "base_model_id": str(vlm), "vlm_config": described}
    (folder / "config.json").write_text(json.dumps(config | {"torch_dtype": "float32"}))
    torch.manual_seed(0)
    write_weights(folder, RobometerNetwork(Qwen3VLConfig.from_dict(described), 10).state_dict())
    return folder
