# @package _global_
# The default job with GRPO in place of PPO.
defaults:
  - override /algo: grpo
