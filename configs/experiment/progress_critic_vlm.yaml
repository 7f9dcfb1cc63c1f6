# @package _global_
# For train-critic: progress_critic on frozen SmolVLM-256M, with a pretrained keypoint detector.
defaults:
  - override /backbone: vlm
backbone:
  image_size: 64
  layers: 8
  locator: {depth: 3}
grounding: {scenes: 4000, lr: 3e-3}
