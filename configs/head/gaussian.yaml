# @package policy.head
# A diagonal Gaussian.
_target_: vla.heads.gaussian.GaussianConfig
