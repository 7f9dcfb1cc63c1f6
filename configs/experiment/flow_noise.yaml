# @package _global_
# The main job with a flow head, trained by Flow-Noise.
defaults:
  - override /head: flow_noise
imitation:
  steps: 3000
