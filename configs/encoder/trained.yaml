# A small network on each camera, which the critics train from shifted frames.
_target_: vla.backbones.plain.PlainConfig
