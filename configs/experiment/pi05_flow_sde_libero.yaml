# @package _global_
# The recipe pi05_flow_sde, on the benchmark of its published run.
defaults:
  - pi05_flow_sde
  - override /sim: libero
sim:
  suite: libero_spatial
  num_envs: 64
  max_steps: 240
  settle_steps: 15
