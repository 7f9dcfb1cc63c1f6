# @package _global_
# GRPO with SRPO's self-referential reward.
defaults:
  - override /algo: grpo
  - override /reward: srpo
