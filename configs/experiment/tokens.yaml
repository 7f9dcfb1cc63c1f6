# @package _global_
# The main job with a token head.
defaults:
  - override /head: tokens
