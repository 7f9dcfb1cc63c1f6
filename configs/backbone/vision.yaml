# Frozen DINOv2-small.
_target_: vla.backbones.vision.VisionConfig
