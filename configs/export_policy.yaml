defaults:
  - _self_
