# @package _global_
# The default job with a flow head, trained by Flow-Noise.
defaults:
  - override /head: flow_noise
imitation:
  steps: 3000
