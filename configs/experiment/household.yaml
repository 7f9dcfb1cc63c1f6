# @package _global_
# Everyday objects and free instructions, tested on held-out words and held-out objects.
defaults:
  - override /sim: household
