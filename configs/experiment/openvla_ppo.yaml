# @package _global_
# VLA-RL: PPO with LoRA on OpenVLA, for LIBERO-Spatial (arXiv 2505.18719).
defaults:
  - override /policy: openvla
  - override /algo: ppo
policy:
  source: openvla/openvla-7b-finetuned-libero-spatial
  temperature: 1.5
algo:
  epochs: 1
  lr: 5e-6
  final_lr: 1.0
  gamma: 0.99
  gae_lambda: 0.95
  bootstrap: never  # A time-out is a failure, with a value of 0.
  ratio: action
  clip_high: 0.2
  dual_clip: null
  critic: {lr: 5e-5, warmup: 5, privileged: false}
