# @package _global_
# π_RL: Flow-SDE on π0's action expert, for LIBERO-Spatial (arXiv 2510.25889).
defaults:
  - override /policy: pi0
  - override /algo: ppo
policy:
  source: RLinf/RLinf-Pi0-LIBERO-Spatial-Object-Goal-SFT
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
  final_lr: 1.0
  gamma: 0.998  # 0.99 for a chunk of 5 actions.
  gae_lambda: 0.95
  bootstrap: never  # A time-out is a failure, with a value of 0.
  ratio: chunk
  clip_high: 0.2
  critic: {lr: 1e-4, warmup: 0, clip: 0.2, privileged: false}
