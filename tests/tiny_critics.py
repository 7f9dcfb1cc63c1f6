"""The real architectures that critics see through, with a few random weights."""

import torch
import transformers as hf
from sentencepiece import SentencePieceTrainer

from vla.critics.encoders import ImageFeatures, VideoFeatures
from vla.critics.prompted.siglip import Siglip


def tiny_vjepa(folder):
    sizes = {"hidden_size": 24, "num_attention_heads": 2, "num_hidden_layers": 1}
    predictor = {f"pred_{key}": value for key, value in sizes.items()}
    config = hf.VJEPA2Config(crop_size=32, frames_per_clip=4, **sizes, **predictor)
    hf.VJEPA2Model(config).save_pretrained(folder)
    (folder / "video_preprocessor_config.json").write_text("{}")
    return VideoFeatures(str(folder), frames=4)


def tiny_dino(folder):
    config = hf.Dinov2Config(hidden_size=24, num_attention_heads=2, num_hidden_layers=1)
    hf.Dinov2Model(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text("{}")
    return ImageFeatures(str(folder), image_size=28)


def tiny_siglip(folder):
    tower = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    tower["num_attention_heads"] = 2
    said = f"{Siglip.good} {Siglip.bad} done a mess stack the cups fold the towel and then"
    SentencePieceTrainer.train(
        sentence_iterator=iter([said]),
        model_prefix=folder / "words",
        model_type="word",
        vocab_size=20,
    )
    images = hf.SiglipImageProcessor(size={"height": 32, "width": 32})
    processor = hf.SiglipProcessor(images, hf.SiglipTokenizer(str(folder / "words.model")))
    vision = tower | {"image_size": 32, "patch_size": 8}
    torch.manual_seed(0)
    model = hf.SiglipModel(hf.SiglipConfig(text_config=tower, vision_config=vision)).eval()
    model.logit_scale.data[:], model.logit_bias.data[:] = 0, 0  # So that its logits are cosines.
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder), model, processor
