# @package _global_
# The main job's imitator, frozen, and a residual that practises on one env.
defaults:
  - override /algo: residual
algo:
  agent: {state: [gripper_width]}  # The features say where things are, as seen from the hand.
  evaluate_every: 10
evaluation: {episodes: 200}
