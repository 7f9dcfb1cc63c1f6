# @package _global_
# The recipe pi0_flow_noise, on the benchmark of its published run.
# An iteration is whole episodes. RLinf's is as many steps as they could take, so it has more episodes.
defaults:
  - pi0_flow_noise
  - override /sim: maniskill
sim:
  task: PutOnPlateInScene25Main-v3
  imports: [rlinf.envs.maniskill]  # The task and its assets are RLinf's.
  control_mode: arm_pd_ee_target_delta_pose_align2_gripper_pd_joint_pos
  gripper: opens
  binary_gripper: true
  info_rewards: {is_src_obj_grasped: 0.1, consecutive_grasp: 0.1, success*is_src_obj_grasped: 1.0}
  max_steps: 80
  kwargs:
    obj_set: train
    use_multiple_plates: false
    sim_config: {sim_freq: 500, control_freq: 5}
    sensor_configs: {shader_pack: default}
  state: [joint_positions]
  num_envs: 320
