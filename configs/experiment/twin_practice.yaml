# @package _global_
# Ten minutes on the robot with interventions, for a checkpoint= from a twin. That policy nearly
# succeeds already, so the residual is kept small, and has no behaviour-cloning loss.
defaults:
  - override /algo: residual
algo:
  agent: {state: [gripper_width], std: 0.15}
  episodes: 1000
  minutes: 10
  warmup: 20
  utd_ratio: 2
  demo_ratio: 0.1
  gamma: 0.98
  residual_l2: 3
  jitter: 0.05
