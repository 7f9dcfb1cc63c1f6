# @package _global_
# oft_ppo's method for LIBERO-Spatial on one 24 GB GPU, by estimate: see docs/models.md.
# An iteration has a quarter of the episodes, so KL control is on.
defaults:
  - oft_ppo
  - override /sim: libero
policy:
  source: Haozhan72/Openvla-oft-SFT-libero-spatial-traj1
  adapter: null
  unnorm_key: libero_spatial
  temperature: 1.6
algo:
  episodes: 64
  bootstrap: never  # A time-out is a failure, with a value of 0.
  kl: {target: 0.08, undo: 0.5}
evaluation: {episodes: 100}
memory:
  micro_batch: 4
  cache_gb: 0.1  # With LoRA on the vision towers, only resized frames can be cached.
sim:
  suite: libero_spatial
  cameras: [image]
  max_steps: 240
  settle_steps: 15
  # EGL holds each compiled scene on the GPU, beside 15 GB of weights.
  num_envs: 2
  spare_scenes: 0
  workers: {count: 1}
