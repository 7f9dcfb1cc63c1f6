# @package _global_
# RLinf's GRPO on a token-head OFT, trained whole, for LIBERO-Long.
defaults:
  - override /policy: openvla_oft
  - override /algo: grpo
policy:
  source: Haozhan72/Openvla-oft-SFT-libero10-traj1
  temperature: 1.6
  tuning: {mode: full}
  stop_token: false
  images: {jpeg: false, resize: bicubic, center_crop: false}
algo:
  iterations: 1000
  episodes: 1024
  max_refills: 0
  epochs: 1
  minibatches: 4
  lr: 2e-5
  final_lr: 1.0
  ratio: token
