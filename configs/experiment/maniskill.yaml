# @package _global_
# The default job on ManiSkill's PushCube-v1, from its own camera. Without a GPU a frame costs
# hundreds of times one of ours, so there are fewer scenes, and RL takes small batches.
defaults:
  - override /sim: maniskill
  - override /policy: compact
sim:
  task: PushCube-v1
  control_mode: pd_ee_delta_pos
  exact: false
grounding:
  optimizer: adam
  scenes: 3000
  steps: 1200
  batch_size: 32
  queries: 1
algo:
  iterations: 32
  episodes: 32
  epochs: 8
  gamma: 0.97
  critic: {warmup: 2}
evaluation:
  episodes: 100
  videos: 2
