# A residual that clones takeovers too, with room to do whatever the operator does.
_target_: algos.off_policy.config.OffPolicyConfig
agent:
  scale: 1.0
  gripper_scale: 2.0
  std: 0.1
episodes: 150
lr: 1e-3
residual_l2: 0
bc_coef: 0.3
jitter: 0.05
