# SRPO in V-JEPA 2's features.
_target_: vla.critics.latent.SelfReferential
encoder: {_target_: vla.critics.encoders.VideoFeatures}
