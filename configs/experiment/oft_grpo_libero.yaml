# @package _global_
# The recipe oft_grpo, on the benchmark of its published run.
defaults:
  - oft_grpo
  - override /sim: libero
sim:
  suite: libero_10
  cameras: [image]
  num_envs: 64
  max_steps: 512
  settle_steps: 15
