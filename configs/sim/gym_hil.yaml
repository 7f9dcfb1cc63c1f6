# gym-hil's PandaPickCube, with the cube at a random place. It needs: hone setup-sim gym_hil
_target_: sims.gyms.env.GymnasiumConfig
recipe: gym_hil
id: sims.gyms.gym_hil_panda:Hone/PandaPickCube-v0
kwargs: {random_block_position: true}
tasks:
  - {name: pick-cube, instruction: pick up the cube}
num_envs: 8

cameras:
  front: {key: mujoco.front}
image_size: 96
state:
  tool_position: {key: "obs.agent_pos[15:18]", unit: m}
  gripper_width: {key: info.gripper_opening, unit: share}  # As commanded, which is all it reports.
privileged: [obs.environment_state, "obs.agent_pos[15:18]"]  # The cube's place, and the tool's.
action:
  names: [dx, dy, dz, gripper]
  units: [0.025 m, 0.025 m, 0.025 m, change + 1]  # 0 opens, 1 holds, 2 closes.
  space: end_effector
  relative: true
  frame: world
  gripper: high_closes

success: info.succeed
success_ends: true
reward: success
expert: sims.gyms.gym_hil_panda:expert
