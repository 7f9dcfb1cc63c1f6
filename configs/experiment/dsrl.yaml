# @package _global_
# The imitator of experiment=flow_sde, frozen, and steered through its noise.
defaults:
  - override /head: flow_sde
  - override /algo: dsrl
imitation: {steps: 3000}
algo:
  agent: {state: [gripper_width]}
evaluation: {episodes: 200}
