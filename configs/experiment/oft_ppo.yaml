# @package _global_
# RLinf's PPO with LoRA on a token-head OFT, for ManiSkill.
defaults:
  - override /policy: openvla_oft
  - override /algo: ppo
policy:
  source: RLinf/RLinf-OpenVLAOFT-ManiSkill-Base-Main
  adapter: RLinf/RLinf-OpenVLAOFT-ManiSkill-Base-Lora
  unnorm_key: bridge_orig
  stop_token: false
  images: {jpeg: false, resize: bicubic, center_crop: false}
algo:
  iterations: 1000
  episodes: 256
  epochs: 1
  minibatches: 4
  lr: 1e-4
  final_lr: 1.0
  max_grad_norm: 10.0
  gamma: 0.99
  gae_lambda: 0.66  # 0.95 for each of a chunk's 8 actions.
  bootstrap: always
  ratio: token
  critic: {lr: 3e-3, warmup: 0, clip: 0.2, privileged: false}
