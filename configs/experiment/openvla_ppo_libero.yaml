# @package _global_
# The recipe openvla_ppo, on the benchmark of its published run.
defaults:
  - openvla_ppo
  - override /sim: libero
sim:
  suite: libero_spatial
  cameras: [image]
