# @package _global_
# The same as experiment=residual, with a scripted operator who intervenes.
defaults:
  - override /algo: hil
  - override /operator: scripted
algo:
  agent: {state: [gripper_width]}
  evaluate_every: 10
evaluation: {episodes: 200}
