# @package _global_
# The default BC policy, frozen, and a residual trained by off-policy RL in one env.
defaults:
  - override /algo: residual
algo:
  agent: {state: [gripper_width]}  # The features hold object positions relative to the hand.
  evaluate_every: 10
evaluation: {episodes: 200}
