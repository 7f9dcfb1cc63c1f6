"""Runs in LeRobot's environment. It saves small checkpoints in ROOT/saved, and plays them.

Then for each NAME on its input it plays those in ROOT/NAME. Actions go to ROOT/NAME.safetensors.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.policies.pi0 import modeling_pi0
from lerobot.policies.pi05 import modeling_pi05
from safetensors.torch import load_file, save_file

root = Path(sys.argv[1])
given, inputs = json.loads((root / "given.json").read_text()), load_file(root / "inputs")


def shrink(module):
    """LeRobot's config offers only the full sizes."""
    sizes = {"gemma_2b": given["sizes"]["language"], "gemma_300m": given["sizes"]["expert"]}
    module.get_gemma_config = lambda name: module.GemmaConfig(*sizes[name], 8, 1, 8)
    vlm, expert = module.PaliGemmaForConditionalGenerationWithPiGemma, module.PiGemmaForCausalLM

    def small_vlm(config):
        tower = config.vision_config
        tower.hidden_size, tower.num_hidden_layers, tower.intermediate_size, tower.patch_size = (
            given["sizes"]["vision"]
        )
        tower.projection_dim = config.text_config.hidden_size
        config.text_config.vocab_size = given["vocabulary"]
        return vlm(config=config)

    def small_expert(config):
        config.vocab_size = given["vocabulary"]
        return expert(config=config)

    module.PaliGemmaForConditionalGenerationWithPiGemma = small_vlm
    module.PiGemmaForCausalLM = small_expert


def save(family, folder):
    cameras = {
        f"observation.images.{name}": PolicyFeature(FeatureType.VISUAL, (3, 224, 224))
        for name in ("front", "wrist")
    }
    config = make_policy_config(
        family,
        input_features=cameras | {"observation.state": PolicyFeature(FeatureType.STATE, (8,))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (7,))},
        chunk_size=inputs["noise"].shape[1],
        n_action_steps=4,
        num_inference_steps=4,
        empty_cameras=1,
        tokenizer_max_length=100,
        text_tokenizer_name=str(root / "tokenizer"),
        use_relative_actions=family == "pi0",
        action_feature_names=given["names"],
        device="cpu",
    )
    config.save_pretrained(base := root / f"base-{family}")
    policy = get_policy_class(family).from_pretrained(base, config=config)
    policy.save_pretrained(folder)
    statistics = {
        key: {name: torch.tensor(row) for name, row in given["statistics"][kind].items()}
        for key, kind in (("observation.state", "state"), ("action", "actions"))
    }
    for processor in make_pre_post_processors(config, dataset_stats=statistics):
        processor.save_pretrained(folder)


def act(folder):
    config = PreTrainedConfig.from_pretrained(folder)
    policy = get_policy_class(config.type).from_pretrained(folder).eval()
    before, after = make_pre_post_processors(config, str(folder))
    batch = {f"observation.images.{name}": frames(name) / 255 for name in ("front", "wrist")}
    batch |= {"observation.state": inputs["state"], "task": given["instructions"]}
    return after(policy.predict_action_chunk(before(batch), noise=inputs["noise"]))


def frames(name):
    return inputs[name].permute(0, 3, 1, 2)


def play(name, **more):
    results = {folder.name: act(folder) for folder in (root / name).iterdir()} | more
    save_file({key: t.contiguous() for key, t in results.items()}, root / f"{name}.safetensors")
    print("Played", flush=True)


shrink(modeling_pi0)
shrink(modeling_pi05)
for family in ("pi0", "pi05"):
    save(family, root / "saved" / family)
pictures = {}  # transformers' image processors need torchvision, which this environment has.
for resize, processor in (
    ("corner", transformers.PI0ImageProcessor()),
    ("stretch", transformers.SiglipImageProcessor()),
):
    processor.save_pretrained(root / resize)
    for name in ("front", "wrist"):
        pictures[f"{resize} {name}"] = processor(frames(name), return_tensors="pt").pixel_values
play("saved", **pictures)
for line in sys.stdin:
    play(line.strip())
