# @package _global_
# The main job with GRPO in place of PPO.
defaults:
  - override /algo: grpo
