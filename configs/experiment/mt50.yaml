# @package _global_
# One policy for Meta-World's 50 tasks, from pixels and text. It needs: hone setup-sim metaworld
defaults:
  - override /sim: metaworld
  - override /policy: general
  - override /head: gaussian
sim:
  suite: MT50
  # The protocol of the published VLA results: this camera, 15 idle steps, and then at most 160.
  kwargs: {camera_positions: {corner2: [0.75, 0.075, 0.7]}, idle_steps: 15}
  max_steps: 160
  cameras:
    corner: {key: mujoco.corner2, flip: both}
  image_size: 96
  privileged: ["obs[4:18]", "obs[36:39]"]  # The poses of up to two objects, and the goal.
  num_envs: 100
policy:
  chunk: 5
  head: {std: 0.3}
grounding:
  scenes: 80000
  steps: 10000
imitation:
  demos_per_task: 50
  stride: 5
  steps: 5000
  batch_size: 256
  lr: 2e-3
algo:
  iterations: 70
  episodes: 300
  epochs: 3
  minibatches: 6
  final_lr: 0.1
  final_std: 1.0
  kl: {penalty: 0.1, only_failures: true}  # Without it, one task or another collapses.
  critic: {warmup: 2}
evaluation:
  episodes: 1000
  videos: 6
