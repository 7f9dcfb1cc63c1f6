# @package _global_
# PPO with LoRA on a token-head OFT, for LIBERO-Spatial on one 24 GB GPU, by estimate: see docs/models.md.
# It is oft_ppo's method on another benchmark, with a quarter of the episodes in an iteration.
defaults:
  - override /policy: openvla_oft
  - override /algo: ppo
  - override /sim: libero
policy:
  source: Haozhan72/Openvla-oft-SFT-libero-spatial-traj1
  temperature: 1.6
  stop_token: false
  images: {jpeg: false, resize: bicubic, center_crop: false}
  tuning: {mode: lora, dtype: bfloat16, gradient_checkpointing: true}
algo:
  iterations: 1000
  episodes: 64
  epochs: 1
  minibatches: 4
  lr: 1e-4
  final_lr: 1.0
  gamma: 0.99
  gae_lambda: 0.66  # 0.95 for each of a chunk's 8 actions.
  bootstrap: never
  ratio: token
  critic: {lr: 1e-3, warmup: 2, clip: 0.2, privileged: false}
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
