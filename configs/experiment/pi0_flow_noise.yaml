# @package _global_
# π_RL: Flow-Noise on π0's action expert, for ManiSkill (arXiv 2510.25889).
# The rate was tuned for a path's mean log-probability, and here it is the sum. KL control is on.
defaults:
  - override /sim: maniskill
  - override /policy: pi0
  - override /algo: ppo
sim:
  task: PutOnPlateInScene25Main-v3
  imports: [rlinf.envs.maniskill]  # The task and its assets are RLinf's.
  control_mode: arm_pd_ee_target_delta_pose_align2_gripper_pd_joint_pos
  gripper: opens
  kwargs: {obj_set: train, sim_config: {sim_freq: 500, control_freq: 5}}
  state: [joint_positions]
  num_envs: 320
policy:
  source: RLinf/RLinf-Pi0-ManiSkill-25Main-SFT
  method: noise
  steps: 4
  horizon: 8
  chunk: 5
algo:
  iterations: 1000
  episodes: 320
  epochs: 4
  minibatches: 1
  lr: 7.91e-6
  final_lr: 1.0
  gamma: 0.998  # 0.99 for a decision of 5 actions.
  gae_lambda: 0.95
  bootstrap: always
  ratio: token
  entropy: 0.005
  clip_high: 0.2
  critic: {lr: 1.55e-4, warmup: 0, clip: 0.2, privileged: false}
