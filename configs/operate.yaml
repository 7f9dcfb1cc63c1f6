defaults:
  - robot: null
  - teleop: keyboard
  - policy: null
  - reward: env
  - operator: null
  - sim: null  # For a simulated robot: the robot's own, or the one that the checkpoint was trained in.
  - tasks: null
  - randomization: null
  - _self_
