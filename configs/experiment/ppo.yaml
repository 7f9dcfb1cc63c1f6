# @package _global_
# The main job, which is also what runs with no experiment.
defaults:
  - override /algo: ppo
