# @package _global_
# PPO with nothing from the simulator but pictures and the robot's state: a critic pays and ends.
defaults:
  - override /reward: progress
reward: {outcome: critic}
algo:
  iterations: 30
  critic: {privileged: false}
