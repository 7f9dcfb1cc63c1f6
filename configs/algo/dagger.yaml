# HG-DAgger: the residual of algo=hil with only its BC loss on interventions. It uses no reward.
defaults:
  - hil
  - _self_
critics: {count: 0}
