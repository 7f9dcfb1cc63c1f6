# HG-DAgger: the residual of algo=hil only clones takeovers, with no critics and no reward.
defaults:
  - hil
  - _self_
critics: {count: 0}
