defaults:
  - cluster: local
  - _self_
