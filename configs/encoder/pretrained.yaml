# A frozen image model, whose features the replay buffer keeps in place of the frames.
_target_: vla.backbones.vision.VisionConfig
