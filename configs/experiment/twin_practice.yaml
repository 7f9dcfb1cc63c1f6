# @package _global_
# Ten minutes on the robot with takeovers, for a checkpoint= from a twin.
defaults:
  - override /algo: hil
algo:
  agent: {state: [gripper_width]}
  episodes: 1000
  minutes: 10
