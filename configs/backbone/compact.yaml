# The compact one, grounded in sim= for the critic alone.
_target_: vla.backbones.compact.CompactConfig
