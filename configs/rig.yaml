defaults:
  - robot: null
  - teleop: keyboard
  - _self_
