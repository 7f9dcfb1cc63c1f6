# @package _global_
# A planner and a policy for tasks of four and five stages, tested on orders that are held out.
defaults:
  - override /sim: orders
  - override /planner: default
sim:
  num_envs: 135
grounding:
  steps: 4500
  scenes: 16000
  queries: 8
imitation:
  demos_per_task: 8
  steps: 5000
  batch_size: 256
  optimizer: soap
algo:
  iterations: 70
  episodes: 135
  gamma: 0.97  # Each stage has a reward.
  gae_lambda: 0.7
  final_std: 0.6
planner:
  algo: {episodes: 135}
evaluation:
  episodes: 405
