# Meta-World through the Gymnasium adapter. It needs: hone setup-sim metaworld
_target_: sims.gyms.metaworld.MetaworldConfig
suite: MT10
id: sims.gyms.sawyer:Hone/MetaWorld-v3
kwargs: {camera_name: corner2, width: 128, height: 128}
num_envs: 10

cameras:
  corner: {key: render, flip: both}  # This camera is mounted upside down.
state:
  tool_position: {key: "obs[0:3]", unit: m}
  gripper_width: {key: "obs[3]", unit: 0.1 m}
privileged: [obs]
action:
  names: [dx, dy, dz, gripper]
  units: [0.01 m, 0.01 m, 0.01 m, effort]
  space: end_effector
  relative: true
  frame: world
  gripper: high_closes

success: info.success
success_ends: true
reward: success  # With its dense reward, `reward: env`, turn success_ends off.
expert: sims.gyms.sawyer:expert
