# The tabletop's Panda, in real time. Its Spec is that of sim=mujoco, so their checkpoints fit.
simulated: true
command: {kind: pose, topic: /sim/target_pose}
joints:
  topic: /sim/joint_states
  names: [joint1, joint2, joint3, joint4, joint5, joint6, joint7]
pose: {topic: /sim/pose}
gripper:
  topic: /sim/joint_states
  joint: finger
  closed: 0.0
  opened: 0.04
  width: 0.08
  command: {name: /sim/gripper, type: std_msgs/msg/Float64, fields: {data: $value}}
cameras:
  front: {topic: /sim/front/image_raw, size: [64, 64]}
  wrist: {topic: /sim/wrist/image_raw, size: [64, 64]}
axes: [x, y, z]
home: [0.458, 0.0, 0.228, 0.0, 1.0, 0.0, 0.0]
limits:
  low: [0.28, -0.32, 0.012, -0.3, -0.3, -1.6]
  high: [0.72, 0.32, 0.32, 0.3, 0.3, 1.6]
  step: [0.04, 0.2]
  speed: [0.7, 2.0]
  lead: [0.05, 0.25]
reset: {speed: 1.0, jitter: 0.015}
