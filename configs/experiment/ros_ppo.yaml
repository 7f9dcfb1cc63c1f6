# @package _global_
# For train-real: PPO that learns from one batch while the robot plays the next. A script judges.
defaults:
  - override /robot: sim
  - override /teleop: gamepad
  - override /operator: scripted
  - override /algo: ppo
