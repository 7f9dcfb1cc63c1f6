# An SO-101 follower, as Hone's LeRobot node puts it on ROS 2. Policies see LeRobot's units.
# Copy it, and set the cameras, home and limits for your own table.
control_hz: 30
units: lerobot
sim: so101
sim_driver: lerobot
command: {kind: joints, topic: /follower/joint_commands}
joints:
  topic: /follower/joint_states
  names: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll]
gripper: {topic: /follower/joint_states, joint: gripper, closed: 0.0, opened: 1.0, width: 0.08}
cameras:
  front: {topic: /follower/front/image_raw/compressed}
  wrist: {topic: /follower/wrist/image_raw/compressed}
home: [-0.16, -0.36, 0.36, 1.57, -1.68]
limits:
  low: [-1.91, -1.74, -1.69, -1.65, -2.74]
  high: [1.91, 1.74, 1.69, 1.65, 2.84]
  step: [0.07]
  speed: [2.1]
  lead: [0.25]
  load_sag: 0.05
tool:  # The tip of the fixed jaw.
  model: so101.xml
  body: gripper
  tip: [-0.008, 0.0, -0.104]
  low: [0.07, -0.35, 0.01]  # The servos sag by some of that height.
  high: [0.45, 0.35, 0.4]
reset: {tolerance: 0.3}
