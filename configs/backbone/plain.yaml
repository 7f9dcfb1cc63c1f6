# A small CNN, trained end to end.
_target_: vla.backbones.plain.PlainConfig
