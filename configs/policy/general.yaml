# A small VLA for any simulator or dataset. Its vision is pretrained on any simulator state.
_target_: vla.modular.ModularConfig
backbone:
  _target_: vla.backbones.general.GeneralConfig
