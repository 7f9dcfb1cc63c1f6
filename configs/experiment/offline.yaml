# @package _global_
# For train-offline: the main job's policy and tasks, on good and bad episodes from src=.
defaults:
  - override /sim: mujoco
  - override /algo: awr
imitation: {steps: 4000}
self_imitation: 0  # It learns from the dataset alone.
