# A leader arm, as Hone's LeRobot node puts it on ROS 2. Take over and hand back in the console.
_target_: real.teleop.Leader
topic: /leader/joint_states
