# @package _global_
# The baseline for experiment=hil: the same interventions, cloned with no RL.
defaults:
  - override /algo: dagger
  - override /operator: scripted
algo:
  agent: {state: [gripper_width]}
evaluation: {episodes: 200}
