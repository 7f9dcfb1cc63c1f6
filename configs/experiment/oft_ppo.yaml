# @package _global_
# RLinf's PPO with LoRA on a token-head OFT, for ManiSkill.
# RLinf goes on training the published adapter. Hone merges it and trains a new one, and trains the
# output layer's action rows whole. RLinf has a value for each action, and Hone one for each chunk.
defaults:
  - override /policy: openvla_oft
  - override /algo: ppo
policy:
  source: RLinf/RLinf-OpenVLAOFT-ManiSkill-Base-Main
  adapter: RLinf/RLinf-OpenVLAOFT-ManiSkill-Base-Lora
  unnorm_key: bridge_orig
  tuning: {mode: lora, dtype: bfloat16, lora_rank: 32, lora_alpha: 32, gradient_checkpointing: true}
  stop_token: false
  images: {jpeg: false, resize: bicubic, center_crop: false}
algo:
  iterations: 1000
  episodes: 256
  epochs: 1
  minibatches: 4
  lr: 1e-4
  gamma: 0.99
  gae_lambda: 0.66  # 0.95 for each of a chunk's 8 actions.
  bootstrap: always
  ratio: token
  advantage: gae
  group_size: 1
  filter_groups: false
  max_refills: 0
  clip_low: 0.2
  clip_high: 0.28
  dual_clip: 3.0
  length_norm: false
  entropy: 0.0
  max_grad_norm: 10.0
  final_lr: 1.0
  optimizer: adam
  adam:
    betas: [0.9, 0.999]
    weight_decay: 0.01
  kl: {target: null, undo: null, penalty: 0.0}
  critic: {hidden: [256, 256], lr: 3e-3, warmup: 0, fits: 0, clip: 0.2, privileged: false}
