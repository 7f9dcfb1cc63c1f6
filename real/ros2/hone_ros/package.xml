<?xml version="1.0"?>
<package format="3">
  <name>hone_ros</name>
  <version>0.1.0</version>
  <description>Launch files that run Hone's jobs on a robot.</description>
  <maintainer email="maintainers@example.com">Hone</maintainer>
  <!-- The format requires this tag. -->
  <license>Not specified</license>

  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>trajectory_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
