# A small CNN for each camera, trained by the Q-functions with random shifts (DrQ).
_target_: vla.backbones.plain.PlainConfig
