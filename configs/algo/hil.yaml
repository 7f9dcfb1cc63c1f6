# Human-in-the-loop residual RL: a BC loss on interventions, and a residual large enough to copy them.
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
