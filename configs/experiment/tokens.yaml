# @package _global_
# The default job with a token head.
defaults:
  - override /head: tokens
