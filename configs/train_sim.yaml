defaults:
  - _self_
  - sim: null  # mujoco, or the one that `checkpoint` was trained in.
  - tasks: null  # The simulator's own.
  - randomization: null
  - policy: null  # compact on our tabletop, and general in any other simulator.
  - head: null  # The policy's own.
  - algo: ppo
  - reward: env
  - operator: null
  - encoder: null  # The policy's own frozen features.
  - planner: null
  - cluster: local
  - experiment: null

seed: 0
