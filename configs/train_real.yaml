defaults:
  - _self_
  - robot: null
  - teleop: keyboard
  - policy: null  # compact on our tabletop, and general in any other simulator.
  - head: null
  - algo: hil
  - reward: env  # The operator's success label.
  - encoder: null
  - cluster: local
  - operator: null
  - sim: null  # For a simulated robot: the robot's own, or the one that the checkpoint was trained in.
  - tasks: null
  - randomization: null
  - experiment: null

seed: 0
