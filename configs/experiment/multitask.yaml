# @package _global_
# One policy for all our tasks but the peg, evaluated under every shift.
defaults:
  - override /tasks: multitask
policy:
  backbone: {skills: 5}
grounding:
  optimizer: adam
  steps: 3000
  scenes: 16000
  queries: 10
  substitution: 0.3
imitation:
  demos_per_task: 5  # With two, pushing hardly ever succeeds, and RL has nothing to go on.
algo:
  optimizer: adam
  iterations: 80
  episodes: 160
evaluation:
  episodes: 600
  videos: 10
  shift_episodes: 200
