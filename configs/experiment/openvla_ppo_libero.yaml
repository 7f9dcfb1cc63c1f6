# @package _global_
# The recipe openvla_ppo, on the benchmark of its published run.
defaults:
  - openvla_ppo
  - override /sim: libero
sim:
  suite: libero_spatial
  cameras: [image]
  num_envs: 10
  max_steps: 150
  settle_steps: 10
