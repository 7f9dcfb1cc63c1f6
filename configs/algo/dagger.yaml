# HG-DAgger: the same residual clones the same takeovers, with no critics and no reward.
defaults:
  - hil
  - _self_
critics: {members: 0}
