# A small VLA for any simulator or dataset. The simulator's state, if any, teaches its vision.
_target_: vla.modular.ModularConfig
backbone:
  _target_: vla.backbones.general.GeneralConfig
