defaults:
  - sim: null  # The one that the checkpoint was trained in.
  - cluster: local
  - _self_
