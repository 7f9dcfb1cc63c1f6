# @package _global_
# pi05_flow_sde_libero on 8 GPUs. Each rolls out 8 of its 64 environments, and then learns.
# It has never run: see docs/cluster.md.
defaults:
  - pi05_flow_sde_libero
  - override /cluster: collocated
cluster:
  device: cuda
  slots: 8
  learners: 8
  strategy: ddp  # Only the action expert learns, so there is little to shard.
