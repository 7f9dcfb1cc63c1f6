# @package _global_
# OGBench's cube-single, from 30 demonstrations in all. It needs: hone setup-sim ogbench
defaults:
  - override /sim: ogbench
sim:
  num_envs: 20
imitation:
  demos_per_task: 6
