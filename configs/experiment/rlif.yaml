# @package _global_
# No task reward: a residual learns from when the scripted operator intervenes.
defaults:
  - override /algo: rlif
  - override /reward: takeovers
  - override /operator: scripted
algo:
  agent: {state: [gripper_width]}
operator: {patience: 1, delay: 2, hold: 4, budget: 4000}  # The sooner, the clearer the credit.
evaluation: {episodes: 200}
