# The compact backbone with a Gaussian head.
_target_: vla.modular.ModularConfig
