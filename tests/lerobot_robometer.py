"""Runs under LeRobot's interpreter, by `robometer` of lerobot_side.py: saves Robometers, and scores
an episode with them as `lerobot-score` does."""

import importlib
import sys
from types import SimpleNamespace

import torch
from lerobot.rewards.robometer.configuration_robometer import RobometerConfig
from lerobot.rewards.robometer.modeling_robometer import RobometerRewardModel
from lerobot.rewards.robometer.scoring_robometer import make_robometer_frame_scorer
from safetensors.torch import load_file


def save(folder, vlm, settings):
    """Its weights are so large that attention is far from even, and every input counts."""
    torch.manual_seed(0)
    model = RobometerRewardModel(RobometerConfig(base_model_id=vlm, device="cpu", **settings))
    for name, weight in model.named_parameters():
        fan_in = weight[0].numel() if weight.ndim > 1 else 25
        weight.data.normal_(float(weight.ndim == 1 and name.endswith("weight")), fan_in**-0.5)
    model.save_pretrained(folder)


def score(folder, inputs, task, qwen_vl_utils):
    """Progress and the probability of success, for each of the file's "frames" [F, H, W, 3]."""
    if qwen_vl_utils not in sys.path:
        sys.path.append(qwen_vl_utils)
        importlib.invalidate_caches()
    model = RobometerRewardModel.from_pretrained(folder, strict=True)
    frames = load_file(inputs)["frames"].movedim(3, 1)
    dataset = _Rows({model.config.image_key: frame, "task": task} for frame in frames)
    dataset.meta = SimpleNamespace(
        episodes=[{"dataset_from_index": 0, "dataset_to_index": len(frames)}]
    )
    signals = make_robometer_frame_scorer(model).score_episode(dataset, 0).signals
    return [signals[f"robometer.{name}"].tolist() for name in ("progress", "success_probability")]


class _Rows(list):
    absolute_to_relative_idx = None
