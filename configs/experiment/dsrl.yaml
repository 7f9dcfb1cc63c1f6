# @package _global_
# The BC policy of experiment=flow_sde, frozen, and steered through its initial noise.
defaults:
  - override /head: flow_sde
  - override /algo: dsrl
imitation: {steps: 3000}
algo:
  # From two demonstrations a task, this flow hardly varies within its own noise.
  agent: {state: [gripper_width], bound: 6, chunk: 2}
evaluation: {episodes: 200}
