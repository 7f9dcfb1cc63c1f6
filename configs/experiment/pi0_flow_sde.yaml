# @package _global_
# π_RL: Flow-SDE on π0's action expert, for LIBERO-Spatial (arXiv 2510.25889).
# Noise is added only to the actions that are executed. RLinf adds it to the whole horizon.
defaults:
  - override /policy: pi0
  - override /algo: ppo
policy:
  source: RLinf/RLinf-Pi0-LIBERO-Spatial-Object-Goal-SFT
  tokenizer: RLinf/openpi_tokenizer
  steps: 4
  horizon: 50
  chunk: 5
  tuning: {dtype: bfloat16}
  delta_actions: 6
algo:
  iterations: 1000
  episodes: 512
  epochs: 4
  minibatches: 12
  lr: 5e-6
  gamma: 0.998  # 0.99 for a chunk of 5 actions.
  gae_lambda: 0.95
  bootstrap: never  # A time-out is a failure, with a value of 0.
  ratio: chunk
  advantage: gae
  group_size: 1
  filter_groups: false
  max_refills: 0
  clip_low: 0.2
  clip_high: 0.2
  dual_clip: 3.0
  length_norm: true
  entropy: 0.0
  max_grad_norm: 1.0
  final_lr: 1.0
  optimizer: adam
  adam:
    betas: [0.9, 0.95]
    weight_decay: 0.01
    bfloat16: ["expert.model.layers.*_proj.weight"]  # RLinf keeps the norms and both ends in float32.
  kl: {target: null, undo: null, penalty: 0.0}
  critic: {hidden: [256, 256], lr: 1e-4, warmup: 0, fits: 0, clip: 0.2, privileged: false}
