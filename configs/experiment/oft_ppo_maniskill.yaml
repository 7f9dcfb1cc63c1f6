# @package _global_
# The recipe oft_ppo, on the benchmark of its published run.
# It rewards success alone. RLinf adds 0.1 for a grasp and 0.1 for keeping it.
defaults:
  - oft_ppo
  - override /sim: maniskill
sim:
  task: PutOnPlateInScene25Main-v3
  imports: [rlinf.envs.maniskill]  # The task and its assets are RLinf's.
  control_mode: arm_pd_ee_target_delta_pose_align2_gripper_pd_joint_pos
  gripper: opens
  max_steps: 80
  kwargs:
    obj_set: train
    use_multiple_plates: false
    sim_config: {sim_freq: 500, control_freq: 5}
    sensor_configs: {shader_pack: default}
  num_envs: 128
