defaults:
  - critic: trained
  - read: null  # A user's own file of read. keys.
  - _self_
