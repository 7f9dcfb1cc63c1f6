# @package _global_
# The default job with an autoregressive token head.
defaults:
  - override /head: autoregressive
