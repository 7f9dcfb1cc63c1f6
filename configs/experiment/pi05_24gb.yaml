# @package _global_
# pi05_flow_sde_libero on one 24 GB GPU, by estimate: see docs/models.md.
# An iteration has an eighth of the episodes, so KL control is on.
defaults:
  - pi05_flow_sde_libero
algo:
  episodes: 64
  minibatches: 4
  kl: {target: 0.08, undo: 0.5}
evaluation: {episodes: 100}
memory:
  micro_batch: 8
  cache_gb: 0.5  # A decision's keys and values take 10 MB, so most are computed again.
sim:  # EGL holds each compiled scene on the GPU.
  num_envs: 4
  spare_scenes: 0
  workers: {count: 2}
