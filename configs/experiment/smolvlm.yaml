# @package _global_
# The default job on pretrained SmolVLM-256M, frozen. Each observation costs hundreds of times
# the compact policy's, so RL takes small batches, which need fewer episodes.
defaults:
  - override /policy: vlm
policy:
  backbone:
    image_size: 64
    layers: 8
    summary: 8
    locator: {depth: 3}
grounding:
  lr: 3e-3
algo:
  iterations: 45
  episodes: 48
  epochs: 8
  gamma: 0.97
evaluation:
  episodes: 300
