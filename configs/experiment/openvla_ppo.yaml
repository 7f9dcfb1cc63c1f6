# @package _global_
# VLA-RL: PPO with LoRA on OpenVLA, for LIBERO-Spatial (arXiv 2505.18719), as its script for two GPUs.
# VLA-RL takes 128 steps in each of 10 envs, and Hone 10 whole episodes. VLA-RL trains a second
# OpenVLA as its value function, and does not normalise advantages.
defaults:
  - override /policy: openvla
  - override /algo: ppo
policy:
  source: openvla/openvla-7b-finetuned-libero-spatial
  temperature: 1.5
  tuning: {mode: lora, dtype: bfloat16, lora_rank: 32, lora_alpha: 16}
algo:
  iterations: 10000
  episodes: 10
  epochs: 1
  minibatches: 80
  lr: 5e-6
  gamma: 0.99
  gae_lambda: 0.95
  bootstrap: never  # A time-out is a failure, with a value of 0.
  ratio: action
  advantage: gae
  group_size: 1
  filter_groups: false
  max_refills: 0
  clip_low: 0.2
  clip_high: 0.2
  dual_clip: null
  length_norm: false
  entropy: 0.0
  max_grad_norm: 1.0
  final_lr: 1.0
  optimizer: adam
  adam:
    betas: [0.9, 0.999]
    eps: 1e-5
    bfloat16: ["*"]
  kl: {target: null, undo: null, penalty: 0.0}
  critic: {hidden: [256, 256], lr: 5e-5, warmup: 5, fits: 0, clip: 0.2, privileged: false}
