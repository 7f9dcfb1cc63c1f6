defaults:
  - _self_
  - sim: null  # mujoco, or the one that `checkpoint` was trained in.
  - tasks: null
  - randomization: null
  - backbone: null  # The policy's own.
  - teacher: null
  - experiment: null

seed: 0
