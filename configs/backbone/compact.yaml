# The compact backbone, pretrained in sim= for the reward critic alone.
_target_: vla.backbones.compact.CompactConfig
