# @package _global_
# For train-real: experiment=hil in real time over ROS 2, with a scripted operator at the gamepad.
defaults:
  - override /robot: sim
  - override /teleop: gamepad
  - override /operator: scripted
algo:
  agent: {state: [gripper_width]}
  episodes: 200
  minutes: 20
  utd_ratio: 2
evaluation: {episodes: 100}
