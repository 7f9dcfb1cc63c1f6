# SRPO, to V-JEPA 2's eyes.
_target_: vla.critics.latent.SelfReferential
encoder: {_target_: vla.critics.encoders.VideoFeatures}
