# @package _global_
# The default job with a flow head, trained by Flow-SDE.
defaults:
  - override /head: flow_sde
imitation:
  steps: 3000
