# @package _global_
# The recipe pi0_flow_noise, on the benchmark of its published run.
# It rewards success alone. RLinf adds 0.1 for a grasp and 0.1 for keeping it.
# RLinf also binarises the gripper.
defaults:
  - pi0_flow_noise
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
  state: [joint_positions]
  num_envs: 320
