# @package _global_
# HIL-SERL on the peg, from 20 demonstrations. The policy lends its grounded vision, and no actions.
defaults:
  - override /tasks: peg
  - override /algo: rlpd
  - override /operator: scripted
sim: {image_size: 96, num_envs: 100}
policy:
  backbone: {turns: true, offset_jitter: 0.0005, state_jitter: 0.05, head_state: [gripper_width]}
grounding: {steps: 5000, scenes: 32000, queries: 1}
imitation: {demos_per_task: 20}
evaluation: {episodes: 200}
