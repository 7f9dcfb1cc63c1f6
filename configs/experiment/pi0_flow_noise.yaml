# @package _global_
# π_RL: Flow-Noise on π0's action expert, for ManiSkill (arXiv 2510.25889).
# The learning rate was tuned for a path's mean log-probability, and here it is the sum. KL control is on.
defaults:
  - override /policy: pi0
  - override /algo: ppo
policy:
  source: RLinf/RLinf-Pi0-ManiSkill-25Main-SFT
  method: noise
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
  final_lr: 1.0
  gamma: 0.998  # 0.99 for a chunk of 5 actions.
  gae_lambda: 0.95
  bootstrap: always
  ratio: token
  entropy: 0.005
  clip_high: 0.2
  critic: {lr: 1.55e-4, warmup: 0, clip: 0.2, privileged: false}
