# @package _global_
# ManiSkill's PickCube-v1, from 30 demonstrations. With no GPU it needs: hone setup-sim maniskill
defaults:
  - override /sim: maniskill
sim:
  task: PickCube-v1
  control_mode: pd_ee_delta_pos
  exact: false
