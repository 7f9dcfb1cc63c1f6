# SRPO in DINOv2's features.
_target_: vla.critics.latent.SelfReferential
encoder: {_target_: vla.critics.encoders.ImageFeatures}
