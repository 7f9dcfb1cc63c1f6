# openpi's DROID server (pi05_droid, pi0_droid, pi0_fast_droid), on a Franka that takes joints.
_target_: vla.families.remote.RemoteConfig
keys: {front: observation/exterior_image_1_left, wrist: observation/wrist_image_left}
chunk: 8
convention:
  action: joint_steps  # DROID calls them velocities, and adds 0.2 rad times each to the measured joints.
  control_hz: 15
  scale: [0.2]
  limit: 1
  joints: 7
  gripper: [1, 0]
  binary_gripper: true
  state:
    observation/joint_position: [joint_positions]
    observation/gripper_position: [gripper_closure]
  image_size: [180, 320]  # The server pads them to a square.
