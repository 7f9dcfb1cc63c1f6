# @package _global_
# Everyday objects and free instructions, tested on held-out words and held-out objects.
defaults:
  - override /sim: household
  - override /policy: open_vocabulary
imitation:
  demos_per_task: 20
  steps: 4000
algo:
  iterations: 24
  episodes: 224
  group_size: 16  # Episodes from one start share its photo, and so one pass of SigLIP.
evaluation:
  episodes: 350
  videos: 7
