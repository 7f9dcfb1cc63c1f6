# A twin, in metres, kilograms and seconds, in the frame of the robot's base.
# Rename the objects, say which are fixed, and state the tasks, as in
#   tasks:
#   - {goal: cup on saucer, instruction: put the cup down}   # or A in B, A near B, A lifted
format: hone-twin
version: 1
tasks:
- {goal: block on coaster}
- {goal: jar on coaster}
region:
- [0.36, -0.22]
- [0.64, 0.22]
axes: [x, y, z]
arm: {}
objects:
  block:
    size: [0.045, 0.0372, 0.0418]
    position: [0.4097, 0.1747]
    yaw: 0.499
    mass: 0.035
    mesh: assets/object_1.obj
    texture: assets/object_1.png
    hulls: [assets/object_1_hull_0.obj]
    outline: square
    fixed: false
  jar:
    size: [0.0438, 0.0435, 0.051]
    position: [0.5996, 0.1849]
    yaw: -0.403
    mass: 0.03
    mesh: assets/object_2.obj
    texture: assets/object_2.png
    hulls: [assets/object_2_hull_0.obj]
    outline: round
    fixed: false
  coaster:
    size: [0.1109, 0.1103, 0.011]
    position: [0.4996, -0.2151]
    yaw: 0.591
    mass: 0.05
    mesh: assets/object_3.obj
    texture: assets/object_3.png
    hulls: [assets/object_3_hull_0.obj]
    outline: round
    fixed: true
cameras:
  wrist:
    mount: tool
    position: [0.066049, 0.004115, -0.047932]
    quaternion: [0.683577, -0.151332, -0.18135, 0.690604]
    lens:
      fx: 571.561074
      fy: 573.544443
      cx: 633.169527
      cy: 487.071861
      distortion: [-0.051964, 0.017313, -0.000329, 0.000508, 0.0]
      width: 1280
      height: 960
    crop: [0, 160, 960, 960]
    gain: [1.053, 0.976, 0.89]
  front:
    mount: base
    position: [1.089919, 0.069404, 0.540352]
    quaternion: [-0.274425, 0.609487, 0.669173, -0.32469]
    lens:
      fx: 1236.3361
      fy: 1233.335661
      cx: 647.335234
      cy: 472.448538
      distortion: [-0.140113, 0.071455, 0.000567, -0.0005, 0.0]
      width: 1280
      height: 960
    crop: [0, 160, 960, 960]
    gain: [0.815, 0.866, 0.955]
table:
  height: 0.000869
  mesh: assets/table.obj
  texture: assets/table.png
  beyond: [0.278431, 0.294118, 0.305882]
dynamics: {delay: 0.0, lag: 0.0, gain: 1.0, gripper_speed: 1.0, friction: 1.0}
randomization: {light_turn: 0.8, brightness: 0.3, color: 0.1, texture: 0, camera_move: 0.005, camera_turn: 0.01,
  mass: 3, friction: 1.5, latency: 0.1, least_latency: 0.0, gain: 1.5}
flaws: {exposure: 0.2, blur: 0.8, noise: 6}
