defaults:
  - cluster: local
  - _self_

sim: {}
