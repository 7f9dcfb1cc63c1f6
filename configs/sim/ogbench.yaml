# The five tasks of OGBench's cube-single. It needs: hone setup-sim ogbench
_target_: sims.gyms.env.GymnasiumConfig
recipe: ogbench
id: sims.gyms.ogbench_cube:Hone/CubeSingle-v0
kwargs: {visualize_info: false}  # As in its visual tasks, no marker shows the goal.
tasks:  # Left and right are the robot's.
  - {name: task1, kwargs: {reward_task_id: 1}, instruction: move the cube to the right}
  - {name: task2, kwargs: {reward_task_id: 2}, instruction: move the cube away from the robot}
  - {name: task3, kwargs: {reward_task_id: 3}, instruction: move the cube towards the robot}
  - {name: task4, kwargs: {reward_task_id: 4}, instruction: move the cube to the far left corner}
  - {name: task5, kwargs: {reward_task_id: 5}, instruction: move the cube to the far right corner}
num_envs: 5
control_hz: 20

cameras:
  front: {key: mujoco.front_pixels}  # The camera of its visual tasks.
image_size: 96
state:
  tool_position: {key: info.proprio/effector_pos, unit: m}
  tool_yaw: {key: "obs[15:17]", unit: "cos, sin"}
  gripper_width: {key: info.proprio/gripper_width, unit: share}
  gripper_contact: {key: info.proprio/gripper_contact, unit: 50 N}
privileged:
  - info.privileged/block_0_pos
  - info.privileged/block_0_heading
  - info.proprio/effector_pos
action:
  names: [dx, dy, dz, drz, gripper]
  units: [0.05 m, 0.05 m, 0.05 m, 0.3 rad, change]
  space: end_effector
  relative: true
  frame: world
  gripper: high_closes

success: info.success
success_ends: true
reward: success
expert: sims.gyms.ogbench_cube:expert
