defaults:
  - sim: null  # The one that the checkpoint was trained in.
  - policy: null
  - cluster: local
  - _self_
