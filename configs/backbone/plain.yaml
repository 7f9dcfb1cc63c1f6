# A small network that learns from the pixels.
_target_: vla.backbones.plain.PlainConfig
