# @package _global_
# gym-hil's PandaPickCube with a random cube, from 30 demonstrations. It needs: hone setup-sim gym_hil
defaults:
  - override /sim: gym_hil
sim:
  num_envs: 32
