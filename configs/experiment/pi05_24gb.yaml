# @package _global_
# PPO on π0.5's action expert, for LIBERO-Spatial on one 24 GB GPU, by estimate: see docs/models.md.
# It is pi05_flow_sde_libero with an eighth of the episodes in an iteration.
defaults:
  - override /policy: pi05
  - override /algo: ppo
  - override /sim: libero
policy:
  source: RLinf/RLinf-Pi05-LIBERO-SFT
  steps: 3
  horizon: 10
  chunk: 5
  prompt_state: none
  tuning: {mode: frozen, dtype: bfloat16}
algo:
  iterations: 1000
  episodes: 64
  epochs: 1
  minibatches: 4
  lr: 5e-6
  final_lr: 1.0
  gamma: 0.998
  gae_lambda: 0.95
  bootstrap: never
  ratio: chunk
  clip_high: 0.2
  critic: {lr: 1e-4, warmup: 2, clip: 0.2, privileged: false}
evaluation: {episodes: 100}
memory:
  micro_batch: 8
  cache_gb: 0.5  # A decision's keys and values take 10 MB, so most are computed again.
sim:
  suite: libero_spatial
  max_steps: 240
  settle_steps: 15
  # EGL holds each compiled scene on the GPU.
  num_envs: 4
  spare_scenes: 0
  workers: {count: 2}
