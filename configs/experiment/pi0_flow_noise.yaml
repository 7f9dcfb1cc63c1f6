# @package _global_
# π_RL: Flow-Noise on π0's action expert, for ManiSkill (arXiv 2510.25889).
# RLinf takes a path's mean log-probability, and Hone the sum. So here, unlike there, KL control is on.
defaults:
  - override /policy: pi0
  - override /algo: ppo
policy:
  source: RLinf/RLinf-Pi0-ManiSkill-25Main-SFT
  method: noise
  tokenizer: RLinf/openpi_tokenizer
  steps: 4
  horizon: 8
  chunk: 5
  tuning: {dtype: bfloat16}
algo:
  iterations: 1000
  episodes: 320
  epochs: 4
  minibatches: 1
  lr: 7.91e-6
  gamma: 0.998  # 0.99 for a chunk of 5 actions.
  gae_lambda: 0.95
  bootstrap: always
  ratio: token
  advantage: gae
  group_size: 1
  filter_groups: false
  max_refills: 0
  clip_low: 0.2
  clip_high: 0.2
  dual_clip: 3.0
  length_norm: false
  entropy: 0.005
  max_grad_norm: 1.0
  final_lr: 1.0
  optimizer: adam
  adam:
    betas: [0.9, 0.95]
    weight_decay: 0.01
    bfloat16: ["expert.model.layers.*_proj.weight"]  # RLinf keeps the norms and both ends in float32.
  kl: {target: 0.08, undo: 0.5, penalty: 0.0}
  critic: {hidden: [256, 256], lr: 1.55e-4, warmup: 0, fits: 0, clip: 0.2, privileged: false}
