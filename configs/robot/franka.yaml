# An FR3 with its hand: franka_ros2 3.4, and the Cartesian impedance controller of crisp_controllers.
# Copy it, and set the cameras, home and limits for your own table.
sim_driver: franka
command: {kind: pose, topic: /target_pose}
frame: base
joints:
  topic: /franka_robot_state_broadcaster/measured_joint_states
  names: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6, fr3_joint7]
pose: {topic: /franka_robot_state_broadcaster/current_pose}
wrench: {topic: /franka_robot_state_broadcaster/external_wrench_in_base_frame}
gripper:
  topic: /franka_gripper/joint_states
  max_age: 0.3  # It comes at 15 Hz.
  joint: fr3_finger_joint1
  closed: 0.0
  opened: 0.04  # One finger's travel, in its state and in a goal alike.
  width: 0.08
  binary: true  # A new goal does not interrupt the last.
  command:
    name: /franka_gripper/gripper_action
    type: control_msgs/action/GripperCommand
    fields: {command.position: $value, command.max_effort: 20.0}
cameras:
  front: {topic: /camera/front/color/image_raw/compressed}
  wrist: {topic: /camera/wrist/color/image_raw/compressed}
home: [0.5, 0.0, 0.2, 0.0, 1.0, 0.0, 0.0]
limits:
  low: [0.3, -0.25, 0.015, -0.2, -0.2, -1.0]
  high: [0.7, 0.25, 0.32, 0.2, 0.2, 1.0]
  step: [0.01, 0.06]
  speed: [0.18, 0.8]
  lead: [0.02, 0.12]
  sag: [0.006, 0.04]  # A soft controller, under a load and with friction.
  force: 40
  torque: 10
recover:
  - {name: /action_server/error_recovery, type: franka_msgs/action/ErrorRecovery}
