# @package _global_
# RLinf's GRPO on a token-head OFT, trained whole, for LIBERO-Long.
defaults:
  - override /policy: openvla_oft
  - override /algo: grpo
policy:
  source: Haozhan72/Openvla-oft-SFT-libero10-traj1
  temperature: 1.6
  tuning: {mode: full, dtype: bfloat16, gradient_checkpointing: true}
  stop_token: false
  images: {jpeg: false, resize: bicubic, center_crop: false}
algo:
  iterations: 1000
  episodes: 1024
  epochs: 1
  minibatches: 4
  lr: 2e-5
  ratio: token
  max_refills: 0
  clip_low: 0.2
  clip_high: 0.28
  dual_clip: 3.0
  entropy: 0.0
  max_grad_norm: 1.0
  final_lr: 1.0
  optimizer: adam
  adam:
    betas: [0.9, 0.999]
    weight_decay: 0.01
    bfloat16: ["*"]
  kl: {target: null, undo: null, penalty: 0.0}
