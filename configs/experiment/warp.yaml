# @package _global_
# The default job in MuJoCo Warp, sized for its CPU device. An episode costs far more there than
# in MuJoCo, so RL takes small batches, which need fewer episodes.
defaults:
  - override /sim: warp
sim:
  num_envs: 48
algo:
  optimizer: adam
  episodes: 48
  epochs: 8
  gamma: 0.97
evaluation:
  episodes: 300
