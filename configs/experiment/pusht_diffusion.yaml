# @package _global_
# Diffusion Policy's own recipe for PushT, for a GPU. It needs: hone setup-sim pusht
# For its human demonstrations, add: src=pusht_cchi_v7_replay.zarr read.fps=10
# The paper's run takes 3,050 epochs of 90 episodes, with AdamW's betas at 0.95 and 0.999 and 500 steps of warm-up.
defaults:
  - override /sim: pusht
  - override /policy: diffusion
policy:
  image_model: null
  tuning: {mode: full}
  model: {use_group_norm: true, crop_shape: [84, 84]}
imitation:
  demos_per_task: 200
  steps: 200000
  batch_size: 64
  lr: 1e-4
  ema: 0.05
algo:
  iterations: 0
evaluation:
  episodes: 500
