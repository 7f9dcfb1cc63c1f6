# A UR arm with a Robotiq 2F-85: Universal_Robots_ROS2_Driver 3.8, through MoveIt Servo 2.12 as
# ur_moveit_config sets it up. Launch that with launch_servo:=true, and activate
# forward_position_controller. Copy this, and set the cameras, home and limits for your own table.
sim_driver: ur
command: {kind: twist, topic: /servo_node/delta_twist_cmds, timeout: 0.1}
frame: base  # That of the controller's own poses, which is not base_link.
joints:
  topic: /joint_states
  names:
    [shoulder_pan_joint, shoulder_lift_joint, elbow_joint, wrist_1_joint, wrist_2_joint, wrist_3_joint]
pose: {topic: /tcp_pose_broadcaster/pose}
wrench: {topic: /force_torque_sensor_broadcaster/wrench}
gripper:
  topic: /joint_states
  joint: robotiq_85_left_knuckle_joint
  closed: 0.7929
  opened: 0.0
  width: 0.085
  command:  # Its Humble branch takes a GripperCommand, whose position is no list.
    name: /robotiq_gripper_controller/gripper_cmd
    type: control_msgs/action/ParallelGripperCommand
    fields: {command.name: [robotiq_85_left_knuckle_joint], command.position: [$value]}
cameras:
  front: {topic: /camera/front/color/image_raw/compressed}
  wrist: {topic: /camera/wrist/color/image_raw/compressed}
home: [0.5, 0.0, 0.2, 0.0, 1.0, 0.0, 0.0]
limits:
  low: [0.3, -0.25, 0.015, -0.2, -0.2, -1.0]
  high: [0.7, 0.25, 0.32, 0.2, 0.2, 1.0]
  step: [0.01, 0.03]
  speed: [0.18, 0.3]  # Servo allows 0.6 and 0.3.
  lead: [0.02, 0.1]
  force: 30  # The arm is stiff, so this is all that limits a push.
  torque: 8
prepare:
  - name: /servo_node/switch_command_type
    type: moveit_msgs/srv/ServoCommandType
    fields: {command_type: 1}
recover:
  - {name: /dashboard_client/unlock_protective_stop, type: std_srvs/srv/Trigger}
