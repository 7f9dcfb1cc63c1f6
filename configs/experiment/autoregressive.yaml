# @package _global_
# The main job with an autoregressive token head.
defaults:
  - override /head: autoregressive
