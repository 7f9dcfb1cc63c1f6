# Learns end to end from the state, any cameras and the instruction. It needs no grounding.
_target_: vla.modular.ModularConfig
backbone:
  _target_: vla.backbones.plain.PlainConfig
