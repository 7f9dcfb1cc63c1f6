# An FR3 with its hand: franka_ros2 3.4, and the Cartesian impedance controller of crisp_controllers.
# Copy it, and set the controller's name, the cameras, home, table and limits for your own cell.
sim_driver: franka
command: {kind: pose, topic: /target_pose}
controller:
  name: cartesian_impedance_controller
  parameters:
    end_effector_frame: fr3_hand_tcp  # The point whose pose the broadcaster gives.
    use_local_jacobian: true  # Or its spring acts through the base's origin.
frame: base
joints:
  topic: /franka_robot_state_broadcaster/measured_joint_states
  names: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6, fr3_joint7]
pose: {topic: /franka_robot_state_broadcaster/current_pose}
wrench: {topic: /franka_robot_state_broadcaster/external_wrench_in_stiffness_frame}
gripper:
  topic: /franka_gripper/joint_states
  max_age: 0.3  # It comes at 15 Hz.
  joint: fr3_finger_joint1
  closed: 0.0
  opened: 0.04  # One finger's travel.
  width: 0.08
  open:
    name: /franka_gripper/move
    type: franka_msgs/action/Move
    fields: {width: 0.078, speed: 0.1}
  close:  # A grasp that ends outside its tolerance lets go, so that is the whole travel.
    name: /franka_gripper/grasp
    type: franka_msgs/action/Grasp
    fields: {width: 0.0, speed: 0.1, force: 40.0, epsilon.inner: 0.08, epsilon.outer: 0.08}
  recover: {name: /franka_gripper/homing, type: franka_msgs/action/Homing, seconds: 20}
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
  sag: [0.006, 0.04]  # 3 N of friction, at the controller's 500 N/m.
  load_sag: 0.02  # 1 kg.
  force: 40
  torque: 10
reset: {tolerance: 0.35}  # Above the friction.
recover:
  - {name: /action_server/error_recovery, type: franka_msgs/action/ErrorRecovery}
  - name: /controller_manager/set_hardware_component_state
    type: controller_manager_msgs/srv/SetHardwareComponentState
    fields: {name: FrankaHardwareInterface, target_state.id: 3, target_state.label: active}
  - name: /controller_manager/switch_controller
    type: controller_manager_msgs/srv/SwitchController
    fields:
      activate_controllers: [franka_robot_state_broadcaster, joint_state_broadcaster]
      strictness: 1
