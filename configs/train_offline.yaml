defaults:
  - _self_
  - sim: null  # None, or the one that `checkpoint` was trained in.
  - tasks: null
  - randomization: null
  - policy: compact
  - head: null
  - algo: imitation
  - experiment: null

seed: 0
