# For `ros2 run joy game_controller_node`, which numbers every make of pad alike.
_target_: real.teleop.Stick
topic: /joy
axes:
  - {1: 1}  # The left stick: forwards,
  - {0: 1}  # and left.
  - {3: 1}  # The right stick: up.
  - {4: 1, 5: -1}  # The triggers, which go from 0 to -1: roll.
  - {2: 1}  # The right stick: pitch.
  - {b13: 1, b14: -1}  # The cross, left and right: yaw.
buttons:
  close: 0  # A
  open: 1  # B
  failure: 2  # X
  success: 3  # Y
  stop: 4  # Back
  arm: 6  # Start
  hold: 10  # The right shoulder
  reset: 11  # The cross, up
  discard: 12  # The cross, down
