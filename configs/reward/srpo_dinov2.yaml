# SRPO, to DINOv2's eyes.
_target_: vla.critics.latent.SelfReferential
encoder: {_target_: vla.critics.encoders.ImageFeatures}
