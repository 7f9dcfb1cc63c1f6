# openpi's LIBERO server (pi05_libero), on a robot. In sim=libero, use policy=remote.
_target_: vla.families.remote.RemoteConfig
keys: {front: observation/image, wrist: observation/wrist_image}
chunk: 5
convention:
  action: tool_steps
  control_hz: 20
  scale: [0.05, 0.5]
  limit: 1
  rotation: rotation_vector
  gripper: [1, -1]
  binary_gripper: true
  state:
    observation/state: [tool_position, tool_axis_angle, finger_positions]
  base_position: null  # Its positions are in the world of a scene.
  image_size: [224, 224]
  mirrored: true
