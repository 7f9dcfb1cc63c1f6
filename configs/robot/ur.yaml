# A UR arm with a Robotiq 2F-85: Universal_Robots_ROS2_Driver 3.8, through MoveIt Servo 2.12 as
# ur_moveit_config sets it up. Launch that with launch_servo:=true, and activate
# forward_position_controller. Copy this, and set the cameras, home, table and limits for your cell.
sim_driver: ur
command:
  kind: twist
  topic: /servo_node/delta_twist_cmds
  timeout: 0.1
  max_twist: [0.6, 0.3]  # Servo's scale.linear and scale.rotational. Raise both for a faster arm.
  lever: [0.0, 0.0, 0.15]  # Servo moves tool0. Set the pendant's TCP to the fingertips, and this too.
controller: {name: forward_position_controller}
health:
  - topic: /io_and_status_controller/safety_mode
    type: ur_dashboard_msgs/msg/SafetyMode
    field: mode
    ok: [1, 2]  # Normal, and reduced.
    problem: the robot is in a protective, safeguard or emergency stop
    latched: true
  - topic: /io_and_status_controller/robot_program_running
    type: std_msgs/msg/Bool
    field: data
    ok: [1]
    problem: the robot's External Control program is not running
    latched: true
  - topic: /servo_node/status
    type: moveit_msgs/msg/ServoStatus
    field: code
    ok: [0, 1, 3, 4]  # It may slow down.
    problem: Servo has halted for a singularity, a collision or a joint's limit
    stops: false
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
  speed: [0.18, 0.3]
  lead: [0.02, 0.1]
  force: 30  # The arm is stiff, so this is all that limits a push.
  torque: 8
reset: {seconds: 45}
prepare:
  - name: /servo_node/switch_command_type
    type: moveit_msgs/srv/ServoCommandType
    fields: {command_type: 1}
tare: {name: /io_and_status_controller/zero_ftsensor, type: std_srvs/srv/Trigger}
recover:  # The robot refuses to be unlocked for the first 5 s.
  - {name: /dashboard_client/unlock_protective_stop, type: std_srvs/srv/Trigger}
  - {name: /dashboard_client/play, type: std_srvs/srv/Trigger}
