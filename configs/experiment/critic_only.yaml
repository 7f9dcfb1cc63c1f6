# @package _global_
# PPO on images and proprioception alone: a reward critic gives the rewards and ends episodes.
defaults:
  - override /reward: progress
reward: {outcome: critic}
algo:
  optimizer: adam
  iterations: 30
  critic: {privileged: false}
