defaults:
  - sim: mujoco
  - cluster: local
  - _self_
