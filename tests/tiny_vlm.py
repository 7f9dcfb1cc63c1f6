"""Real architectures and processors of transformers, with a few random weights."""

import torch
import transformers as hf

from vla.pretrained.source import locate

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
_TOWER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
_VISION = _TOWER | {"num_attention_heads": 2, "image_size": 32, "patch_size": 8}


def save(kind, folder, seed=0):
    """All borrow SmolVLM's tokenizer."""
    processor = hf.AutoProcessor.from_pretrained(locate(SMOLVLM))
    tokenizer, size = processor.tokenizer, {"height": 32, "width": 32}
    tokenizer.chat_template = None
    text = _TOWER | {"num_attention_heads": 2, "num_key_value_heads": 2, "vocab_size": 49280}
    shared = {"text_config": text, "vision_config": _VISION}
    image = tokenizer.convert_tokens_to_ids("<image>")
    if kind == "idefics3":
        config = hf.Idefics3Config(**shared, scale_factor=2, image_token_id=image)
    elif kind == "llava":
        config = hf.LlavaConfig(**shared, image_token_index=image, vision_feature_layer=-1)
        pictures = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=size)
        processor = hf.LlavaProcessor(
            pictures, tokenizer, 8, "default", num_additional_image_tokens=1
        )
    else:
        text["head_dim"] = 8
        config = hf.PaliGemmaConfig(**shared, image_token_index=image, projection_dim=16)
        pictures = hf.SiglipImageProcessor(size=size)
        pictures.image_seq_length = 16
        processor = hf.PaliGemmaProcessor(pictures, tokenizer)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = hf.AutoModelForImageTextToText.from_config(config)
        for parameter in model.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
